import type { Asked } from "../api/client";
import type { Tensor } from "../api/types";
import type { View } from "../shell/address";

export type Question = Asked<"runs/{run}/values">;

/** How to ask for a row's values. Null if the dump holds only its statistics. */
export function questionOf(view: View, row: Tensor): Question | null {
  const { node, side, slot, rank, step, occurrence } = row;
  if (row.histogram === null) return null;
  return { ...view, tensor: `${node}:${side}:${slot}`, rank, step, occurrence, quote_integers: true };
}
