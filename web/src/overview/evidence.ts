/** The keys of a finding's evidence that the overview shows. docs/verdicts.md describes them. */
import type { Finding } from "../api/types";
import type { Place, View } from "../shell/address";
import { counted, spans } from "../text/numbers";
import type { Described } from "../text/tensors";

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
