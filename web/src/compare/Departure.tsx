import type { Comparison } from "../api/types";
import { nodeLink } from "../shell/address";
import { counted, spans, whole } from "../text/numbers";
import { Badge, toneOf } from "../ui/Badge";
import { Facts } from "../ui/Facts";
import { Breakable } from "../ui/Name";
import { Source } from "../ui/Source";

/** The comparison's answer. */
export function Departure({ found }: { found: Comparison }) {
  const { status, first, run, other_run: other } = found;
  const nodeIn = (name: string, node?: string | null) =>
    first &&
    node && (
      <a href={nodeLink(name, { ...first, node })}>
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
          [`In ${run}`, nodeIn(run, first?.node)],
          [`In ${other}`, nodeIn(other, first?.other_node)],
          ["Source", first?.source && <Source source={first.source} />],
          ["Compared", `${extent}; ${spans("rank", found.ranks)}; ${spans("step", found.steps)}`],
        ]}
      />
    </section>
  );
}
