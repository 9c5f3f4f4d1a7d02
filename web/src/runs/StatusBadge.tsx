import type { Run, Verdict } from "../api/types";
import { evidenceOf } from "../overview/evidence";
import { counted } from "../text/numbers";
import { Badge } from "../ui/Badge";

export interface Standing {
  kind: Run["status"] | "warning";
  text?: string;
}

/** A run whose fault a restart left behind has none in its history, but it must not look as if all went well. */
export function standingOf(of: Run | Verdict): Standing {
  const { warnings, abandoned } = warningsOf(of);
  if (of.status !== "healthy" || !abandoned) return { kind: of.status };
  return { kind: "warning", text: `No fault, ${counted(warnings, "warning")}` };
}

export function StatusBadge({ of }: { of: Run | Verdict }) {
  return <Badge {...standingOf(of)} />;
}

/** With no fault, an abandoned one comes before any other warning. */
function warningsOf(of: Run | Verdict): { warnings: number; abandoned?: boolean } {
  if ("warnings" in of) return { warnings: of.warnings, abandoned: of.warnings > 0 && of.first_finding?.abandoned };
  const warnings = of.findings.filter((each) => each.severity === "warning");
  return { warnings: warnings.length, abandoned: warnings.some((each) => evidenceOf(each).abandoned) };
}
