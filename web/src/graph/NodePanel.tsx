import type { Edge, Node, Page, Tensor } from "../api/types";
import { evidenceOf } from "../overview/evidence";
import { pageLink, tensorLink, type View } from "../shell/address";
import type { PageProps } from "../shell/page";
import { figure, whole } from "../text/numbers";
import { nonFiniteOf, slotOf, typeOf } from "../text/tensors";
import { spelled, split } from "../text/words";
import { Badge } from "../ui/Badge";
import { Facts } from "../ui/Facts";
import { Hits } from "../ui/Hits";
import { Breakable } from "../ui/Name";
import { Source } from "../ui/Source";

const MAX_ATTRIBUTE = 400;

export function NodePanel({ view, verdict, address, node }: PageProps & { node: Node }) {
  const { definition, name, tensors, inputs, consumers } = node;
  const [scope, leaf] = split(name);
  // An abandoned fault was not in the history's step of the same number.
  const findings = verdict.findings.filter(
    (each) => each.node === name && each.rank === node.rank && each.step === node.step && !evidenceOf(each).abandoned,
  );
  const own = tensors.items.filter((each) => each.side === "output" || !definition);
  const attributes = Object.entries(definition?.attributes ?? {});
  const lines = (rows: Tensor[]) => rows.map((row, at) => <TensorLine key={at} view={view} row={row} />);
  // What the step read may be shown by another node's row, or by one of the step before.
  const versions = (read: Tensor[], updated: Tensor[], always: boolean) => {
    const before = read.filter((row) => !updated.some((left) => left.node === row.node && left.step === row.step));
    const turned = updated.some(nonFiniteOf) && !before.some(nonFiniteOf);
    return [
      ...before.map((row, at) => <TensorLine key={`read ${at}`} view={view} row={row} title="As read" />),
      ...(always || turned || !before.length ? updated : []).map((row, at) => (
        <TensorLine key={`updated ${at}`} view={view} row={row} title="After the update" />
      )),
    ];
  };
  const other = ({ name: end, control, inferred }: Edge) => (
    <p>
      {end === null ? (
        <span class="muted">Not in the graph</span>
      ) : (
        <a href={address.with({ node: end, scope: null, offset: null })} title={end}>
          {split(end)[0] === scope ? split(end)[1] : <Breakable text={end.split("/").slice(-2).join("/")} />}
        </a>
      )}
      <span class="muted">{control ? ", for order only" : inferred ? ", inferred from equal values" : ""}</span>
    </p>
  );
  return (
    <>
      <header>
        <h2>{leaf}</h2>
        <p class="muted">
          <Breakable text={scope.slice(0, -1)} />
        </p>
      </header>
      {findings.slice(0, 1).map((each) => (
        <p key={each.summary}>
          <Badge kind={each.severity} /> {each.summary}
        </p>
      ))}
      {node.ran_at !== null && (
        <p>
          Graph {definition?.graph} did not run at step {node.step}.{" "}
          <a href={address.with({ step: node.ran_at })}>Go to step {node.ran_at}</a>
        </p>
      )}
      {definition?.source && <Source source={definition.source} stack={definition.stack} />}
      {inputs.items.length > 0 && (
        <section aria-label="Inputs">
          <h3>Inputs</h3>
          {inputs.items.map((edge) => (
            <div key={edge.position} class="edge">
              {other(edge)}
              {edge.updated.length ? versions(edge.tensors, edge.updated, false) : lines(edge.tensors)}
            </div>
          ))}
          <Rest page={inputs} />
        </section>
      )}
      <section aria-label="Outputs">
        <h3>{definition ? "Outputs" : "Tensors"}</h3>
        {node.as_read ? versions(node.as_read, own, true) : lines(own)}
        <Rest page={tensors} />
        {!own.length && (
          <p class="muted">
            <code>{definition?.outputs.map(typeOf).join(", ")}</code>{" "}
            {node.step !== null && `Not dumped at step ${node.step}`}
          </p>
        )}
      </section>
      {tensors.items.length > 0 && (
        <div class="actions">
          <a class="button" href={pageLink(view, "watchpoints", { watch: name, side: own.length ? null : "input" })}>
            Add a watchpoint
          </a>
        </div>
      )}
      {consumers.items.length > 0 && (
        <section aria-label="Read by">
          <h3>Read by</h3>
          {consumers.items.map(other)}
          <Rest page={consumers} />
        </section>
      )}
      {definition && (
        <section aria-label="Attributes">
          <h3>Attributes</h3>
          <Facts
            facts={[
              ["Type", definition.type || definition.kind],
              ...attributes.map(([key, value]) => [key, <code key={key}>{cut(spelled(value))}</code>] as const),
            ]}
          />
        </section>
      )}
      {definition && definition.stack.length > 1 && (
        <details>
          <summary>Call stack</summary>
          {definition.stack.map((frame, at) => (
            <Source key={at} source={`${frame.file}:${frame.line}`} stack={[frame]} />
          ))}
        </details>
      )}
    </>
  );
}

const cut = (text: string) => (text.length > MAX_ATTRIBUTE ? `${text.slice(0, MAX_ATTRIBUTE)}…` : text);

function Rest({ page: { items, total } }: { page: Page<unknown> }) {
  return total && total > items.length ? <p class="muted">and {whole(total - items.length)} more</p> : null;
}

function TensorLine({ view, row, title }: { view: View; row: Tensor; title?: string }) {
  return (
    <div class="tensor-line">
      <a href={tensorLink(view, row)}>{title ?? slotOf(row)}</a>
      <code>{typeOf(row)}</code>
      {nonFiniteOf(row) && <span class="bad">{nonFiniteOf(row)}</span>}
      <Hits view={view} tensor={row} />
      <small>
        min {figure(row.min)}, max {figure(row.max)}, mean {figure(row.mean)}
      </small>
    </div>
  );
}
