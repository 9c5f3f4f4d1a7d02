import type { Tensor } from "../api/types";
import { pageLink, type View } from "../shell/address";
import { counted } from "../text/numbers";

/** How many watchpoints a tensor hit, leading to those hits. */
export function Hits({ view, tensor: { hits, node, rank, step } }: { view: View; tensor: Tensor }) {
  if (!hits.length) return null;
  return (
    <a class="badge warning" href={pageLink(view, "watchpoints", { match: node, rank, step })} title={hits.join("\n")}>
      {counted(hits.length, "hit")}
    </a>
  );
}
