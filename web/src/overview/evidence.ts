/** The keys of a finding's evidence that the overview shows. docs/verdicts.md describes them. */
import type { Finding } from "../api/types";
import type { Place, View } from "../shell/address";
import { counted, figure, spans } from "../text/numbers";
import type { Described } from "../text/tensors";
import { worded } from "../text/words";

export interface Link extends Described {
  node: string;
  end: "result" | "state" | null;
  omitted: number;
}

export interface Evidence {
  attempt?: number;
  abandoned?: boolean;
  advice?: string | null;
  to_settle?: string | null;
  certain?: boolean;
  operator?: string;
  occurrence?: number;
  side?: "input" | "output";
  slot?: number;
  tensor?: Described | null;
  other?: Described;
  other_ranks?: number[];
  inputs?: Described[];
  gradient?: Described | null;
  before?: Described | null;
  chain?: Link[];
  weight?: string | null;
  weights?: string[];
  also?: string[];
  watchpoint?: string;
  growth?: Place;
  again_at?: number[];
  batch?: string[];
  micro_batch?: number;
  blamed?: number[];
  dead?: number[];
  raised_on?: number[];
  waiting?: { ranks: number[]; waits_for: number[] }[];
  spread?: {
    ranks?: number[];
    last_step?: number;
    hits?: number;
    operators?: number;
    weights?: number;
    tensors?: number;
  };
}

export const evidenceOf = (finding: Finding): Evidence => finding.evidence;

export const titleOf = ({ kind }: Finding): string => (kind === "non_finite" ? "NaN or Inf" : worded(kind));

export const isStall = ({ kind }: Finding): boolean => ["hang", "crash", "dead_rank"].includes(kind);

/** One that concerns the training loop as a whole has none. */
export const hasNode = ({ node }: Finding): boolean => node !== "loop";

const PLACES = new Set(["attempt", "occurrence", "slot", "other_ranks"]);

const LABELS: Record<string, string> = {
  level: "Usual level",
  back_at: "Back at step",
  again_at: "Again at steps",
  used_at: "Already used at step",
  seconds: "Its seconds in that step",
  peers: "The others' seconds",
};

/** The numbers of its evidence. The card of a NaN, a divergence, a hit or a stall has its own place for those. */
export function numbersOf(finding: Finding): [string, string][] {
  if (isStall(finding) || ["non_finite", "divergence", "watchpoint"].includes(finding.kind)) return [];
  return Object.entries(finding.evidence)
    .filter(([key, value]) => !PLACES.has(key) && [value].flat().every((item) => typeof item === "number"))
    .map(([key, value]) => [
      LABELS[key] ?? worded(key),
      ([value].flat() as number[]).map((item) => figure(item)).join(", "),
    ]);
}

/** Where its tensors are. The history lacks an abandoned step, and an attempt lacks the steps that it resumed. */
export function viewOf(finding: Finding, view: View): View {
  const { attempt, abandoned } = evidenceOf(finding);
  return abandoned || view.attempt !== undefined ? { run: view.run, attempt } : view;
}

export function spreadOf(finding: Finding): string {
  const { hits, operators, weights, tensors, ranks, last_step: last } = evidenceOf(finding).spread ?? {};
  const reached = [
    hits && counted(hits, "hit"),
    operators && counted(operators, "operator"),
    weights && counted(weights, "weight"),
    finding.kind === "divergence" && tensors && `${counted(tensors, "tensor")} differing between ranks`,
  ];
  const seen = ranks && last !== undefined && `seen on ${spans("rank", ranks)} up to step ${last}`;
  return [reached.filter(Boolean).join(" and "), seen].filter(Boolean).join("; ");
}
