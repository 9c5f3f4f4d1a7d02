import type { Finding } from "../api/types";
import { nodeLink, type View } from "../shell/address";
import { counted, whole } from "../text/numbers";
import { nonFiniteOf } from "../text/tensors";
import { Card } from "../ui/Card";
import { Name } from "../ui/Name";
import { evidenceOf } from "./evidence";

const ENDS = { result: "From the cause to the loss", state: "From the cause to a weight" };

export function Chain({ view, finding }: { view: View; finding: Finding }) {
  const { chain = [] } = evidenceOf(finding);
  const end = chain.at(-1)?.end;
  return (
    <Card title={end ? ENDS[end] : "From the cause onwards"}>
      <ol class="chain">
        {chain.map((link, at) => (
          <li key={at}>
            {link.omitted > 0 && <p class="muted">after {counted(link.omitted, "more tensor")}</p>}
            <Name name={link.node} href={nodeLink(view, { ...finding, node: link.node })} />
            {nonFiniteOf(link) && (
              <span class="muted">
                <span class="bad">{nonFiniteOf(link)}</span> of {whole(link.count)}
              </span>
            )}
          </li>
        ))}
      </ol>
    </Card>
  );
}
