import type { Run, Verdict } from "../api/types";
import { viewOf } from "../overview/evidence";
import type { Address, View } from "./address";

/** What every page of a run is given. */
export interface PageProps {
  /** The whole run, whichever attempt is in view. */
  run: Run;
  view: View;
  /** The status and counts of the view. */
  summary: Run;
  /** That of the view. */
  verdict: Verdict;
  address: Address;
}

/** As a folder of compiler stages, or a graph file, has. */
export function hasOnlyGraphs(run: Run): boolean {
  return run.finished && !run.progress.busy && !run.tensors && run.ranks.length === 0;
}

/** The rank and step in the address, else those of the first fault, else the first that there are. */
export function momentOf({ view, verdict, address }: PageProps): { rank?: number; step?: number } {
  // An attempt's verdict also has the faults of the steps that it resumed, which are not in view.
  const fault = verdict.findings.find(
    (each) => each.severity === "fault" && viewOf(each, view).attempt === view.attempt,
  );
  return {
    rank: address.whole("rank") ?? fault?.rank ?? verdict.ranks[0],
    step: address.whole("step") ?? fault?.step ?? verdict.steps[0],
  };
}
