import { useAnswer } from "../api/answers";
import type { Finding } from "../api/types";
import { nodeLink, pageLink, tensorLink } from "../shell/address";
import { capital, worded } from "../text/words";
import { Badge, toneOf } from "../ui/Badge";
import { Facts } from "../ui/Facts";
import { Breakable } from "../ui/Name";
import { Source } from "../ui/Source";
import { evidenceOf, spreadOf } from "./evidence";
import { Operands } from "./Operands";

export function FindingCard({ run, finding }: { run: string; finding: Finding }) {
  const { node, rank, step, source } = finding;
  const evidence = evidenceOf(finding);
  const [headline, ...more] = finding.summary.split(". ");
  const { side, occurrence, watchpoint, growth } = evidence;
  const found = useAnswer("runs/{run}/node", { run, node: evidence.operator ?? node, rank, step }).data;
  const history = (name: string) => (
    <a key={name} href={tensorLink(run, { node: name, rank, step })}>
      <Breakable text={name} />
    </a>
  );
  const histories = (names: string[] = []) => names.length > 0 && <span class="links">{names.map(history)}</span>;
  const place = { node, rank, step, side, occurrence, slot: evidence.slot ?? evidence.tensor?.slot ?? undefined };
  return (
    <section class={`card answer ${toneOf(finding.severity)}`} aria-label="Finding">
      <header>
        <div class="actions">
          <Badge kind={finding.severity} />
          <strong>
            Rank {rank}, step {step}
          </strong>
          <span class="muted">{finding.kind === "non_finite" ? "NaN or Inf" : worded(finding.kind)}</span>
        </div>
        <div class="actions">
          {watchpoint && (
            <a class="button" href={pageLink(run, "watchpoints", { watchpoint })}>
              See its hits
            </a>
          )}
          <a class="button" href={tensorLink(run, place)}>
            See the tensor
          </a>
          {found?.definition !== null && (
            <a class="button primary" href={nodeLink(run, finding)}>
              Show in the graph
            </a>
          )}
        </div>
      </header>
      <h1>{headline}</h1>
      {more.length > 0 && <p>{more.join(". ")}</p>}
      <Facts
        facts={[
          ["Node", <Breakable key="node" text={node} />],
          ["Occurrence", occurrence ? String(occurrence) : null],
          ["Source", source && <Source source={source} stack={found?.definition?.stack} />],
          ["What to try", evidence.advice],
          ["Certainty", evidence.certain === false && "This is where it first shows. The cause may lie before it."],
          ["To be sure", evidence.to_settle],
          ["Grew first", growth && <a href={tensorLink(run, growth)}>{`${growth.node}, from step ${growth.step}`}</a>],
          ["Weight", evidence.weight && history(evidence.weight)],
          ["Spread", capital(spreadOf(finding))],
          ["Weights", finding.kind !== "non_finite" && histories(evidence.weights)],
          ["Also", histories(evidence.also)],
        ]}
      />
      <Operands run={run} finding={finding} place={place} found={found} />
    </section>
  );
}
