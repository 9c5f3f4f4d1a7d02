import type { Comparison } from "../api/types";
import { nodeLink, type View } from "../shell/address";
import { counted, spans, whole } from "../text/numbers";
import { Badge, toneOf } from "../ui/Badge";
import { Facts } from "../ui/Facts";
import { Breakable } from "../ui/Name";
import { Source } from "../ui/Source";

const nameOf = ({ run, attempt }: View) => (attempt === undefined ? run : `${run}, attempt ${attempt}`);

/** The comparison's answer. */
export function Departure({ found, views: [ours, theirs] }: { found: Comparison; views: [View, View] }) {
  const { status, first } = found;
  const nodeIn = (view: View, node?: string | null) =>
    first &&
    node && (
      <a href={nodeLink(view, { ...first, node })}>
        <Breakable text={node} />
      </a>
    );
  const partly = found.pairs ? "No difference was found, but not everything" : "Nothing";
  const agree = status === "same" ? "The runs agree" : `${partly} could be compared`;
  const extent = `${counted(found.pairs, "pair")} of tensors, ${whole(found.identical)} identical`;
  return (
    <section class={`card answer ${toneOf(status)}`} aria-label="Answer">
      <div class="actions">
        <Badge kind={status} />
        {first && (
          <strong>
            First at rank {first.rank}, step {first.step}
          </strong>
        )}
      </div>
      <h1>{first?.summary ?? agree}</h1>
      <Facts
        facts={[
          [`In ${nameOf(ours)}`, nodeIn(ours, first?.node)],
          [`In ${nameOf(theirs)}`, nodeIn(theirs, first?.other_node)],
          ["Source", first?.source && <Source source={first.source} />],
          ["Compared", `${extent}; ${spans("rank", found.ranks)}; ${spans("step", found.steps)}`],
        ]}
      />
    </section>
  );
}
