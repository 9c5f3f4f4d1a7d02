import type { Float, Value } from "../api/types";

export const ABSENT = "–";

/** Four significant digits. The API spells non-finite numbers as strings, which Number reads. */
export function figure(value: Float | null | undefined, digits = 4): string {
  if (value === null || value === undefined) return ABSENT;
  const number = Number(value);
  if (!Number.isFinite(number)) return Number.isNaN(number) ? "NaN" : number > 0 ? "+Inf" : "-Inf";
  const size = Math.abs(number);
  if (Number.isInteger(number) && size < 1e7) return String(number);
  if (size >= 1e-3 && size < 1e6) return String(Number(number.toPrecision(digits)));
  return number.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
}

/** The API quotes an integer that a number would round, if it is asked to. */
export const isQuotedInteger = (value: unknown): value is string => typeof value === "string" && /^-?\d+$/.test(value);

export function element(value: Value | undefined, digits?: number): string {
  if (typeof value === "boolean") return String(value);
  if (Number.isSafeInteger(value) || isQuotedInteger(value)) return String(value);
  if (!Array.isArray(value)) return figure(value, digits);
  const imaginary = figure(value[1], digits);
  return `${figure(value[0], digits)}${/^[-+]/.test(imaginary) ? "" : "+"}${imaginary}j`;
}

export const whole = (count: number | null | undefined): string => count?.toLocaleString("en") ?? ABSENT;

export const counted = (count: number, noun: string, plural = `${noun}s`): string =>
  `${whole(count)} ${count === 1 ? noun : plural}`;

export const span = (noun: string, first: number, last: number): string =>
  first === last ? `${noun} ${first}` : `${noun}s ${first}–${last}`;

/** Some `count` of the numbers from first to last, with both of those. A range stands for every number in it. */
export function someOf(noun: string, first: number, last: number, count: number): string {
  if (count === last - first + 1) return span(noun, first, last);
  return count === 2 ? spans(noun, [first, last]) : `${counted(count, noun)} from ${first} to ${last}`;
}

/** Sorted numbers, as in "ranks 0–3, 7". */
export function spans(noun: string, numbers: readonly number[]): string {
  const runs: [number, number][] = [];
  for (const number of numbers) {
    const last = runs.at(-1);
    if (last && last[1] === number - 1) last[1] = number;
    else runs.push([number, number]);
  }
  if (runs.length > 5) return `${counted(numbers.length, noun)} from ${numbers[0]} to ${numbers.at(-1)}`;
  const listed = runs.map(([first, last]) => (first === last ? first : `${first}–${last}`)).join(", ");
  return runs.length ? `${noun}${numbers.length > 1 ? "s" : ""} ${listed}` : `no ${noun}s`;
}
