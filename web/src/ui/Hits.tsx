import type { Tensor } from "../api/types";
import { pageLink } from "../shell/address";
import { counted } from "../text/numbers";

/** How many watchpoints a tensor hit, leading to those hits. */
export function Hits({ run, tensor: { hits, node, rank, step } }: { run: string; tensor: Tensor }) {
  if (!hits.length) return null;
  return (
    <a class="badge warning" href={pageLink(run, "watchpoints", { match: node, rank, step })} title={hits.join("\n")}>
      {counted(hits.length, "hit")}
    </a>
  );
}
