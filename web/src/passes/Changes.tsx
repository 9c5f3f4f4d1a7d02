import { useState } from "preact/hooks";
import { useAnswer } from "../api/answers";
import type { Change, Stage } from "../api/types";
import { pageLink } from "../shell/address";
import type { PageProps } from "../shell/page";
import { whole } from "../text/numbers";
import { typeOf } from "../text/tensors";
import { capital, spelled, split } from "../text/words";
import { Card } from "../ui/Card";
import { Choice } from "../ui/controls";
import { Facts } from "../ui/Facts";
import { Name } from "../ui/Name";
import { PAGE_ROWS, Pager } from "../ui/Pager";
import { Empty, Loaded } from "../ui/States";
import { Table } from "../ui/Table";

const KINDS = ["added", "removed", "changed"] as const;

export function Changes({ view, address, stage, earlier }: PageProps & { stage: Stage; earlier: Stage[] }) {
  const [rank, against] = [address.whole("rank"), address.text("against") ?? stage.earlier];
  const [offset, setOffset] = useState(0);
  const asked = { ...view, rank, stage: stage.name, against, offset, limit: PAGE_ROWS };
  const answer = useAnswer("runs/{run}/passes/diff", against ? asked : null);
  const tools = (
    <>
      {earlier.length > 0 && (
        <Choice
          label="Since"
          value={against ?? ""}
          among={[
            ...(stage.earlier ? [] : [["", "Choose a stage"] as const]),
            ...earlier.map(({ name }) => [name, name] as const),
          ]}
          set={(value) => {
            setOffset(0);
            address.set({ against: value || null });
          }}
        />
      )}
      <a class="button" href={pageLink(view, "graph", { stage: stage.name, rank })}>
        Show its graph
      </a>
    </>
  );
  if (!against) {
    return (
      <Card title={stage.name} tools={tools}>
        <Empty title={`This is the first stage of ${stage.graph}${stage.files.ir ? "" : " that was saved as a .pb"}`}>
          {!stage.files.ir && earlier.length > 0 && (
            <p>A .pb has no subgraphs or source lines, so it differs from an .ir in more than the pass did.</p>
          )}
        </Empty>
      </Card>
    );
  }
  return (
    <Card title={stage.name} tools={tools}>
      <Loaded from={answer}>
        {(diff) => (
          <>
            <Facts
              tiles
              facts={[
                ...KINDS.map((kind) => [capital(kind), whole(diff[kind].total)] as const),
                ["Unchanged", whole(diff.unchanged)],
              ]}
            />
            {KINDS.filter((kind) => diff[kind].items.length).map((kind) => {
              const shown = kind === "removed" ? diff.before : diff.after;
              const linkOf = ({ name }: Change) => pageLink(view, "graph", { stage: shown, rank, node: name });
              return (
                <Table
                  key={kind}
                  rows={diff[kind].items}
                  columns={[
                    {
                      title: capital(kind),
                      kind: "wide",
                      cell: (each) => <Name name={each.name} href={linkOf(each)} />,
                    },
                    kind === "changed" && { title: "How", cell: (each) => <How change={each} /> },
                    { title: "Source", cell: ({ source }) => source && <code title={source}>{split(source)[1]}</code> },
                  ]}
                />
              );
            })}
            <Pager
              page={KINDS.map((kind) => diff[kind]).reduce((one, other) =>
                (other.total ?? 0) > (one.total ?? 0) ? other : one,
              )}
              go={setOffset}
            />
          </>
        )}
      </Loaded>
    </Card>
  );
}

function How({ change: { differences } }: { change: Change }) {
  const { inputs, outputs, attributes, scope } = differences;
  const leaves = (names: unknown[]) => names.map((each) => (typeof each === "string" ? split(each)[1] : spelled(each)));
  const texts = {
    Inputs: inputs?.map((each) => leaves(each).join(", ")),
    Outputs: outputs?.map((each) => each.map(typeOf).join(", ")),
    Attributes: attributes?.map(spelled),
    Scope: scope,
  };
  const both = ([before, after]: string[]) => (
    <code>
      <del>{before || "none"}</del> → {after || "none"}
    </code>
  );
  return (
    <div class="how">
      <Facts facts={Object.entries(texts).map(([label, two]) => [label, two && both(two)])} />
    </div>
  );
}
