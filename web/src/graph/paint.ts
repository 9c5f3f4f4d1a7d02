/** A box's colour, and the words that say the same. */
import type { Box, BoxStatistics } from "../api/types";
import { rampPaint } from "../charts/colours";
import { figure, whole } from "../text/numbers";
import type { Key } from "../ui/Legend";

export const COLOURINGS = {
  health: "Health",
  abs_mean: "Mean |x|",
  max: "Max",
  min: "Min",
  std: "Std",
  l2: "L2 norm",
  zero_percentage: "% zeros",
};
export type Colouring = keyof typeof COLOURINGS;

export interface Paint {
  tone: "non-finite" | "hit" | "finite" | "undumped";
  text: string;
  /** The step's update left NaN or Inf in a weight here. */
  afterUpdate?: boolean;
  style?: { background: string };
}

const UNDUMPED: Key = { label: "Not dumped", paint: "var(--faint)" };
const AFTER_UPDATE: Key = { label: "NaN or Inf after the update", paint: "var(--fault-mark)", shape: "line" };

export function healthOf(statistics: BoxStatistics | null): Paint {
  if (!statistics) return { tone: "undumped", text: "" };
  const { tensors, non_finite: nonFinite, hits, non_finite_after_update: after } = statistics;
  if (nonFinite) return { tone: "non-finite", text: tensors > 1 ? `${whole(nonFinite)} non-finite` : "NaN or Inf" };
  if (hits) return { tone: "hit", text: `${whole(hits)} hit`, afterUpdate: after > 0 };
  return { tone: tensors ? "finite" : "undumped", text: after ? "bad update" : "", afterUpdate: after > 0 };
}

/** A statistic is shaded by its size among these boxes, on a log scale. */
export function painterOf(colouring: Colouring, boxes: Box[]): { paint: (box: Box) => Paint; keys: Key[] } {
  if (colouring === "health") {
    const keys = [
      { label: "NaN or Inf", paint: "var(--fault-mark)" },
      ...(boxes.some((box) => healthOf(box.statistics).afterUpdate) ? [AFTER_UPDATE] : []),
      { label: "Watchpoint hit", paint: "var(--hit)" },
      { label: "Finite", paint: "var(--finite)" },
    ];
    return { paint: (box) => healthOf(box.statistics), keys: [...keys, UNDUMPED] };
  }
  const sizeOf = (box: Box) => Math.abs(Number(box.statistics?.[colouring] ?? 0));
  const sizes = boxes.map(sizeOf).filter((size) => size > 0 && Number.isFinite(size));
  const [least, most] = sizes.length ? [Math.min(...sizes), Math.max(...sizes)] : [0, 0];
  const paint = (box: Box): Paint => {
    const [value, health] = [box.statistics?.[colouring] ?? null, healthOf(box.statistics)];
    if (value === null) return health.tone === "non-finite" ? health : { tone: "undumped", text: "" };
    const place = (Math.log(sizeOf(box)) - Math.log(least)) / (Math.log(most) - Math.log(least));
    const share = sizeOf(box) && Math.max(0, Math.min(1, Number.isNaN(place) ? 1 : place));
    const background = `color-mix(in srgb, var(--high) ${Math.round(100 * share)}%, var(--low))`;
    return {
      tone: health.tone === "non-finite" ? "non-finite" : "finite",
      text: figure(value, 3),
      style: { background },
    };
  };
  const label = `Absolute size, ${figure(least, 3)} to ${figure(most, 3)}, on a log scale`;
  return { paint, keys: [{ label, paint: rampPaint("low", "high"), shape: "ramp" }, UNDUMPED] };
}
