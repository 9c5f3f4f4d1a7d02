/** The element at which a tensor's values open. */
import { type Loading, useAnswer } from "../api/answers";
import type { Tensor } from "../api/types";
import { type Address, EXTREMES } from "../shell/address";
import { nonFiniteOf } from "../text/tensors";
import type { Question } from "./question";

/** The position in the address, if this shape has it. */
export function cellOf(address: Address, shape: number[]): number[] | undefined {
  const text = address.text("cell") ?? "";
  const position = /^\d+(,\d+)*$/.test(text) ? text.split(",").map(Number) : undefined;
  const fits = position?.length === shape.length && position.every((at, axis) => at < (shape[axis] ?? 0));
  return fits ? position : undefined;
}

/** The position of the extreme that the address names, else of the first NaN or Inf. With null, nothing is sought. */
export function useSought(address: Address, row: Tensor, which: Question | null, version: string): Loading<number[]> {
  const extreme = address.choice("extreme", EXTREMES);
  const extremes = useAnswer("runs/{run}/values/extremes", extreme ? which : null, version);
  const seeks = which && !extreme && nonFiniteOf(row);
  const nonFinite = useAnswer("runs/{run}/values/non-finite", seeks ? { ...which, limit: 1 } : null, version);
  return extreme
    ? { ...extremes, data: extremes.data?.[extreme]?.position }
    : { ...nonFinite, data: nonFinite.data?.first[0]?.position };
}
