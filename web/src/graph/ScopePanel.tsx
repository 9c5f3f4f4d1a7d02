import type { Scope } from "../api/types";
import { viewOf } from "../overview/evidence";
import { nodeLink } from "../shell/address";
import type { PageProps } from "../shell/page";
import { counted } from "../text/numbers";
import { split } from "../text/words";
import { Badge } from "../ui/Badge";
import { Facts } from "../ui/Facts";
import { Breakable } from "../ui/Name";

const LISTED = 5;

export function ScopePanel({ view, verdict, scope }: PageProps & { scope: Scope }) {
  const [parent, leaf] = split(scope.scope);
  const findings = verdict.findings.slice(0, LISTED);
  return (
    <>
      <header>
        <h2>{leaf || "Top"}</h2>
        <p class="muted">
          <Breakable text={parent.slice(0, -1)} />
        </p>
        <p class="muted">
          {counted(scope.boxes.total ?? 0, "item")}. Click a scope to open it, or a node to see its tensors.
        </p>
      </header>
      {findings.length > 0 && (
        <section>
          <h3>Findings</h3>
          {findings.map((each, at) => (
            <p key={at}>
              <Badge kind={each.severity} /> <a href={nodeLink(viewOf(each, view), each)}>{each.summary}</a>
            </p>
          ))}
        </section>
      )}
      <section>
        <h3>Keys</h3>
        <Facts
          facts={[
            ["/", "Find a node"],
            ["Tab, Enter", "Go to a box, open it"],
            ["Esc", "Close the scope"],
            ["Arrows", "Pan"],
            ["+, -, 0", "Zoom in, zoom out, fit"],
          ]}
        />
      </section>
    </>
  );
}
