/** Steps' histograms on one axis. Their bins are powers of two, and several share a row where they are many. */
import type { Tensor } from "../api/types";
import { figure } from "../text/numbers";

const MAX_BANDS = 26;

export interface Band {
  label: string;
  range: string;
  /** Of each step's values. */
  shares: number[];
  nonFinite?: boolean;
}

type Bin = NonNullable<Tensor["histogram"]>[number];

const signOf = (bin: Bin) => Math.sign(Number(bin.low));
const powerOf = (bin: Bin) => Math.round(Math.log2(Math.min(Math.abs(Number(bin.low)), Math.abs(Number(bin.high)))));
const nonFiniteCount = (row: Tensor) => (row.nan_count ?? 0) + (row.pos_inf_count ?? 0) + (row.neg_inf_count ?? 0);

/** From the highest values to the lowest, below a row for NaN and Inf. */
export function bandsOf(series: Tensor[]): Band[] {
  const bins = series.flatMap((row) => row.histogram ?? []);
  const [positive = [], negative = []] = [1, -1].map((sign) => [
    ...new Set(bins.filter((bin) => signOf(bin) === sign).map(powerOf)),
  ]);
  const breadth = (powers: number[]) => (powers.length ? Math.max(...powers) - Math.min(...powers) + 1 : 0);
  const merged = Math.ceil((breadth(positive) + breadth(negative)) / MAX_BANDS);

  const bands = new Map<string, Band>();
  const add = (key: string, label: string, range: string) =>
    bands.set(key, { label, range, shares: series.map(() => 0), nonFinite: key === "non-finite" });
  const addSide = (sign: number, powers: number[]) => {
    const [low, high] = [Math.floor(Math.min(...powers) / merged), Math.floor(Math.max(...powers) / merged)];
    for (let offset = 0; powers.length && offset <= high - low; offset++) {
      const at = sign > 0 ? high - offset : low + offset;
      const [near = "", far] = [at, at + 1].map((each) => figure(sign * 2 ** (each * merged), 3));
      add(`${sign} ${at}`, near, `from ${near} to ${far}`);
    }
  };
  if (series.some((row) => row.histogram && nonFiniteCount(row))) add("non-finite", "NaN, Inf", "NaN or Inf");
  addSide(1, positive);
  if (bins.some((bin) => !signOf(bin))) add("zero", "0", "zero");
  addSide(-1, negative);

  for (const [column, row] of series.entries()) {
    const nonFinite = nonFiniteCount(row) / (row.count || 1);
    const sampled = (row.histogram ?? []).reduce((sum, bin) => sum + bin.count, 0);
    const put = (key: string, share: number) => {
      const shares = bands.get(key)?.shares;
      if (shares) shares[column] = (shares[column] ?? 0) + share;
    };
    put("non-finite", nonFinite);
    for (const bin of row.histogram ?? []) {
      const key = signOf(bin) ? `${signOf(bin)} ${Math.floor(powerOf(bin) / merged)}` : "zero";
      put(key, ((1 - nonFinite) * bin.count) / sampled);
    }
  }
  return [...bands.values()];
}
