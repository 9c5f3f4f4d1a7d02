/** Short names for the shapes in schema.d.ts, which `make lint` generates from the server's OpenAPI document. */
import type { components } from "./schema";

type Schemas = components["schemas"];

export type Accepted = Schemas["Accepted"];
export type Attempt = Schemas["Attempt"];
export type Box = Schemas["Box"];
export type BoxStatistics = Schemas["BoxStatistics"];
export type Change = Schemas["Change"];
export type Comparison = Schemas["Comparison"];
export type Curve = Schemas["CurveRollup"];
export type Definition = Schemas["Definition"];
export type Difference = Schemas["Difference"];
export type Edge = Schemas["Edge"];
export type Entry = Schemas["Entry"];
export type ErrorCode = Schemas["Error"]["code"];
export type Finding = Schemas["Finding"];
export type Float = Schemas["Float"];
export type Hit = Schemas["Hit"];
export type LayerGrid = Schemas["LayerGrid"];
export type Node = Schemas["Node"];
export type Overview = Schemas["Overview"];
export type Pair = Schemas["Pair"];
export type Problem = Schemas["Problem"];
export type RankGroup = Schemas["RankGroup"];
export type RankTimes = Schemas["RankTimes"];
export type Rollup = Schemas["Rollup"];
export type Run = Schemas["Run"];
export type Scope = Schemas["Scope"];
export type ServerEvent = Schemas["Event"];
export type Stage = Schemas["Stage"];
export type Tensor = Schemas["Tensor"];
export type Unchecked = Schemas["Unchecked"];
export type Values = Schemas["Values"];
export type Verdict = Schemas["Verdict"];
export type Watchpoint = Schemas["Watchpoint"];

export type Value = Values["values"][number];
export type Page<T> = { items: T[]; offset: number; next_offset: number | null; total: number | null };
