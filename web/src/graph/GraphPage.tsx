import { useAnswer } from "../api/answers";
import type { Box, Scope } from "../api/types";
import { momentOf, type PageProps } from "../shell/page";
import { Choice, Stepper } from "../ui/controls";
import { Legend } from "../ui/Legend";
import { Empty, Loaded } from "../ui/States";
import { Canvas } from "./Canvas";
import { Crumbs } from "./Crumbs";
import { Groups } from "./Groups";
import { NodePanel } from "./NodePanel";
import { COLOURINGS, type Colouring, painterOf } from "./paint";
import { ScopePanel } from "./ScopePanel";
import { SearchBox } from "./SearchBox";
import "./graph.css";

/** More boxes than this are slow to lay out and hard to read, so a larger scope is shown in groups. */
const GROUP = 100;

export function GraphPage(props: PageProps) {
  const { view, verdict, address } = props;
  const { rank, step } = momentOf(props);
  const [name, scope, stage, graph] = ["node", "scope", "stage", "graph"].map((each) => address.text(each));
  const moment = { ...view, rank, step, stage };
  const node = useAnswer("runs/{run}/node", name ? { ...moment, node: name, limit: 50 } : null);
  const definition = node.data?.definition;

  // A link that names only a node opens the scope around it, once the node is known.
  const follows = name && scope === undefined && !node.error;
  const focus = follows && definition ? [definition.graph, node.data?.name].filter(Boolean).join("/") : undefined;
  const where = focus ? { focus } : { scope, graph, offset: address.whole("offset") };
  const answer = useAnswer("runs/{run}/graph", follows && !node.data ? null : { ...moment, ...where, limit: GROUP });
  const open = answer.data;

  const colouring = address.choice("colour", Object.keys(COLOURINGS) as Colouring[]) ?? "health";
  const painter = painterOf(colouring, open?.boxes.items ?? []);
  const scopeLink = (opened: string, offset?: number) =>
    address.with({ scope: opened, offset: offset || null, node: null });
  const linkOf = (found: Scope, box: Box) => {
    if (box.kind === "scope") return scopeLink(box.name);
    const here = found.boxes.items.includes(box);
    const place = here ? { scope: found.scope, offset: found.boxes.offset || null } : { scope: null, offset: null };
    return address.with({ ...place, node: found.graphs.length > 1 ? `${box.graph}/${box.name}` : box.name });
  };
  const fault = verdict.findings.find((each) => each.severity === "fault" && each.rank === rank && each.step === step);
  const cause = useAnswer("runs/{run}/node", fault && open ? { ...moment, node: fault.node, limit: 1 } : null).data;
  return (
    <div class="graph">
      <div class="tools">
        <SearchBox moment={moment} address={address} hasOneGraph={open?.graphs.length === 1} />
        {open && open.graphs.length > 1 && (
          <Choice
            label="Graph"
            value={graph ?? ""}
            among={[["", "Of this step"], ...open.graphs.map((each) => [each, each] as const)]}
            set={(value) => address.set({ graph: value || null, scope: null, offset: null, node: null })}
          />
        )}
        {stage && <span class="muted">After the pass {stage}</span>}
        <span class="spacer" />
        {step !== undefined && (
          <>
            <Choice
              label="Colour by"
              value={colouring}
              among={Object.entries(COLOURINGS)}
              set={(value) => address.set({ colour: value })}
            />
            <Stepper label="Rank" value={rank} among={verdict.ranks} set={(value) => address.set({ rank: value })} />
            <Stepper label="Step" value={step} among={verdict.steps} set={(value) => address.set({ step: value })} />
          </>
        )}
      </div>
      <section class="stage" aria-label="Graph">
        <Loaded from={answer}>
          {(found) => (
            <>
              <Crumbs path={found.path} linkOf={scopeLink} />
              <Groups scope={found} linkOf={(offset) => scopeLink(found.scope, offset)} />
              {found.boxes.items.length ? (
                <Canvas
                  scope={found}
                  paint={painter.paint}
                  linkOf={(box) => linkOf(found, box)}
                  isChosen={(box) => box.name === node.data?.name && box.graph === definition?.graph}
                  holdsFault={(box) => Boolean(cause && [...cause.path, cause.name].includes(box.name))}
                  close={found.path.length ? scopeLink(found.path.at(-2) ?? "") : undefined}
                />
              ) : (
                <Empty title="Nothing is here" />
              )}
              {step !== undefined && (
                <Legend
                  keys={[
                    Boolean(cause) && { label: "A fault begins", paint: "var(--ink)", shape: "mark" },
                    ...painter.keys,
                  ]}
                />
              )}
            </>
          )}
        </Loaded>
      </section>
      <aside class="panel" aria-label="Details">
        {name ? (
          <Loaded from={node}>{(found) => <NodePanel {...props} node={found} />}</Loaded>
        ) : (
          open && <ScopePanel {...props} scope={open} />
        )}
      </aside>
    </div>
  );
}
