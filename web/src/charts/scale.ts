import { figure } from "../text/numbers";

export interface Scale {
  place: (value: number | null) => number | null;
  label: (place: number, digits: number) => string;
  /** The steps that ticks may take, where not any will do. */
  increments?: number[];
}

/** With as few digits as tell the ticks apart. */
export function labelsOf(scale: Scale, places: number[]): string[] {
  const tries = [4, 5, 6, 7, 8, 9].map((digits) => places.map((place) => scale.label(place, digits)));
  const distinct = (labels: string[]) => labels.every((each, at) => !each || each !== labels[at - 1]);
  return tries.find(distinct) ?? tries.at(-1) ?? [];
}

/** uPlot's own scales give up far short of float64's range, which an exploding tensor uses. So it is given small numbers. */
export function scaleOf(values: (number | null)[], log: boolean): Scale {
  const sizes = values.flatMap((each) => (each && Number.isFinite(each) ? Math.log10(Math.abs(each)) : []));
  const highest = sizes.reduce((most, each) => Math.max(most, each), sizes[0] ?? 0);
  const lowest = sizes.reduce((least, each) => Math.min(least, each), highest);
  const finite = (place: (value: number) => number) => (value: number | null) =>
    value === null || !Number.isFinite(value) ? null : place(value);
  if (!log) {
    const unit = 10 ** Math.max(-300, Math.floor(highest));
    return { place: finite((value) => value / unit), label: (place, digits) => figure(place * unit, digits) };
  }
  // Zero has a row of its own, below the smallest value.
  const increment = [1, 2, 5, 10, 20, 50, 100].find((each) => (highest - lowest) / each <= 5) ?? 200;
  const zero = values.includes(0) ? (Math.floor(lowest / increment) - 1) * increment : Number.NEGATIVE_INFINITY;
  return {
    place: finite((value) => (value ? Math.log10(Math.abs(value)) : zero)),
    label: (place, digits) => (place < zero ? "" : place === zero ? "0" : figure(10 ** place, digits)),
    increments: highest - lowest > 1.5 || values.includes(0) ? [increment] : undefined,
  };
}
