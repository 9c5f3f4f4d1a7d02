import type { Run, Verdict } from "../api/types";
import type { Address } from "./address";

/** What every page of a run is given. */
export interface PageProps {
  run: Run;
  verdict: Verdict;
  address: Address;
}

/** As a folder of compiler stages, or a graph file, has. */
export function hasOnlyGraphs(run: Run): boolean {
  return run.finished && !run.progress.busy && !run.tensors && run.ranks.length === 0;
}

/** The rank and step in the address, else those of the first fault, else the first that there are. */
export function momentOf({ verdict, address }: PageProps): { rank?: number; step?: number } {
  const fault = verdict.findings.find((each) => each.severity === "fault");
  return {
    rank: address.whole("rank") ?? fault?.rank ?? verdict.ranks[0],
    step: address.whole("step") ?? fault?.step ?? verdict.steps[0],
  };
}
