import { useAnswer } from "../api/answers";
import type { Attempt, Finding } from "../api/types";
import { nodeLink, pageLink, tensorLink, type View } from "../shell/address";
import { capital } from "../text/words";
import { Badge, toneOf } from "../ui/Badge";
import { Facts } from "../ui/Facts";
import { Breakable } from "../ui/Name";
import { Source } from "../ui/Source";
import { evidenceOf, hasNode, isStall, numbersOf, spreadOf, titleOf } from "./evidence";
import { Operands } from "./Operands";

interface Props {
  /** The one that holds the finding's step. */
  view: View;
  finding: Finding;
  attempts: Attempt[];
}

export function FindingCard({ view, finding, attempts }: Props) {
  const { node, rank, step, source } = finding;
  const evidence = evidenceOf(finding);
  const sentences = finding.summary.split(". ");
  // A hang's first sentence names those that wait, and its second the cause.
  const [headline, more] = [sentences.splice(0, finding.kind === "hang" ? 2 : 1).join(". "), sentences];
  const { side, occurrence, watchpoint, growth } = evidence;
  const doubt = isStall(finding)
    ? "This is the likeliest cause, but what was recorded leaves room for another."
    : "This is where it first shows. The cause may lie before it.";
  const asked = hasNode(finding) ? { ...view, node: evidence.operator ?? node, rank, step } : null;
  const found = useAnswer("runs/{run}/node", asked).data;
  // A light step has no tensor of the loss, so only the curves show its spike.
  const isTelling = finding.kind !== "spike" || evidence.weight || found?.tensors.items.length;
  const code = useAnswer("runs/{run}/source", source ? { ...view, source, rank, step } : null).data?.code;
  const history = (name: string, microBatch?: number) => (
    <a key={name} href={tensorLink(view, { node: name, rank, step, occurrence: microBatch })}>
      <Breakable text={name} />
    </a>
  );
  const histories = (names: string[] = []) =>
    names.length > 0 && <span class="links">{names.map((name) => history(name))}</span>;
  // Values can have begun to grow in the steps that the attempt resumed.
  const viewAt = (earlier = step): View => {
    const before = view.attempt === undefined ? [] : attempts.slice(0, view.attempt + 1);
    return { ...view, attempt: before.findLast((each) => (each.first_step ?? Infinity) <= earlier)?.attempt };
  };
  const place = { node, rank, step, side, occurrence, slot: evidence.slot ?? evidence.tensor?.slot ?? undefined };
  return (
    <section class={`card answer ${toneOf(finding.severity)}`} aria-label="Finding">
      <header>
        <div class="actions">
          <Badge kind={finding.severity} />
          <strong>
            {attempts.length > 1 ? `Attempt ${evidence.attempt}, rank` : "Rank"} {rank}, step {step}
          </strong>
          <span class="muted">{titleOf(finding)}</span>
        </div>
        <div class="actions">
          {watchpoint && (
            <a class="button" href={pageLink(view, "watchpoints", { watchpoint })}>
              See its hits
            </a>
          )}
          {found && Boolean(isTelling) && (
            <a class="button" href={tensorLink(view, place)}>
              See the tensor
            </a>
          )}
          {found?.definition && Boolean(isTelling) && (
            <a class="button primary" href={nodeLink(view, finding)}>
              Show in the graph
            </a>
          )}
        </div>
      </header>
      <h1>{headline}</h1>
      {more.length > 0 && <p>{more.join(". ")}</p>}
      <Facts
        facts={[
          ["Node", hasNode(finding) && <Breakable key="node" text={node} />],
          ["Occurrence", occurrence ? String(occurrence) : null],
          ["Source", source && <Source source={source} code={code ?? undefined} />],
          ["What to try", evidence.advice],
          ["Certainty", evidence.certain === false && doubt],
          ["To be sure", evidence.to_settle],
          [
            "Grew first",
            growth && (
              <a href={tensorLink(viewAt(growth.step), growth)}>{`${growth.node}, from step ${growth.step}`}</a>
            ),
          ],
          ["Weight", evidence.weight && history(evidence.weight)],
          ["Spread", capital(spreadOf(finding))],
          ["Weights", finding.kind !== "non_finite" && histories(evidence.weights)],
          [
            "The batch",
            evidence.batch?.length ? (
              <span class="links">{evidence.batch.map((name) => history(name, evidence.micro_batch))}</span>
            ) : null,
          ],
          ["Also", histories(evidence.also)],
        ]}
      />
      <Facts tiles facts={numbersOf(finding)} />
      <Operands view={view} finding={finding} place={place} found={found} />
    </section>
  );
}
