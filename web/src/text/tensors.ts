import type { Tensor } from "../api/types";
import { ABSENT, whole } from "./numbers";

/** A finding's evidence has some of a row's fields, and any of them can be null. */
export type Described = { [Field in keyof Tensor]?: Tensor[Field] | null };

export const STATISTICS = {
  abs_mean: "Mean |x|",
  max: "Max",
  min: "Min",
  mean: "Mean",
  std: "Std",
  l2: "L2 norm",
} as const;
export type Statistic = keyof typeof STATISTICS;

export function typeOf({ dtype, shape }: Described): string {
  return `${dtype ?? ""}${shape ? `[${shape.join(",")}]` : ""}` || ABSENT;
}

/** As in "8 NaN, 1 -Inf". Empty if none is known of. */
export function nonFiniteOf(tensor: Described): string {
  const kinds = [
    ["NaN", tensor.nan_count, tensor.has_nan],
    ["+Inf", tensor.pos_inf_count, tensor.has_pos_inf],
    ["-Inf", tensor.neg_inf_count, tensor.has_neg_inf],
  ] as const;
  return kinds.flatMap(([name, count, has]) => (count ? `${whole(count)} ${name}` : has ? name : [])).join(", ");
}

export function slotOf({ side, slot, occurrence }: Described): string {
  return `${side ?? "output"} ${slot ?? 0}${occurrence ? `, occurrence ${occurrence}` : ""}`;
}
