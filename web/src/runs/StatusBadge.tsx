import type { Run } from "../api/types";
import { capital } from "../text/words";
import { Badge } from "../ui/Badge";

/** A run with warnings has the status "healthy", but it must not look as if all went well. */
export const lookOf = ({ status, warnings }: Run) => (status === "healthy" && warnings ? "warning" : status);

export function StatusBadge({ of }: { of: Run }) {
  return <Badge kind={lookOf(of)} text={capital(of.status_text)} />;
}
