import { useContext, useState } from "preact/hooks";
import { Revision, useWhole } from "../api/answers";
import { type Failure, recheck, removeWatchpoint, setWatchpoints } from "../api/client";
import type { Run, Watchpoint } from "../api/types";
import { pageLink, type View } from "../shell/address";
import type { PageProps } from "../shell/page";
import { whole } from "../text/numbers";
import { capital } from "../text/words";
import { Badge } from "../ui/Badge";
import { Empty, Loaded } from "../ui/States";
import { type Column, Table } from "../ui/Table";
import { textOf } from "./conditions";
import { HitsCard } from "./HitsCard";
import { WatchpointForm } from "./WatchpointForm";
import "./watchpoints.css";

const CLOSED = { watch: null, side: null, edit: null };
const UNFILTERED = { watchpoint: null, match: null, rank: null, step: null, unchecked: null, offset: null };

/** The page asks again as soon as it has saved something, without waiting to be told of it. */
export function WatchpointsPage(props: PageProps) {
  const [saves, setSaves] = useState(0);
  return (
    <Revision.Provider value={`${useContext(Revision)} ${saves}`}>
      <Watchpoints {...props} refresh={() => setSaves((count) => count + 1)} />
    </Revision.Provider>
  );
}

function Watchpoints({ refresh, ...props }: PageProps & { refresh: () => void }) {
  const { run, view, address } = props;
  const listed = useWhole("runs/{run}/watchpoints", view, (page) => page);
  const [outcome, setOutcome] = useState<{ notice?: string; error?: string }>({});
  const all = listed.data?.items ?? [];
  const saved = (notice: string) => {
    setOutcome({ notice });
    refresh();
  };
  const change = (asked: Promise<string>) =>
    asked.then(saved, ({ message }: Failure) => setOutcome({ error: message }));
  const remove = ({ name }: Watchpoint) => {
    if (!confirm(`Remove ${name} and its hits?`)) return;
    if (address.text("watchpoint") === name) address.set({ watchpoint: null, offset: null });
    if (address.text("edit") === name) address.set(CLOSED);
    change(removeWatchpoint(run.run, name).then(() => `Removed ${name}.`));
  };
  const count = ({ name }: Watchpoint, number: number, unchecked: boolean) =>
    number ? <a href={address.with({ ...UNFILTERED, watchpoint: name, unchecked })}>{whole(number)}</a> : 0;
  const counted = (title: string, cell: Column<Watchpoint>["cell"]): Column<Watchpoint> => ({
    title,
    kind: "number",
    cell: (each) => (each.state === "checked" || each.selected ? cell(each) : "–"),
  });
  const columns: Column<Watchpoint>[] = [
    { title: "Severity", cell: (each) => <Badge kind={each.severity} /> },
    {
      title: "Watchpoint",
      kind: "wide",
      cell: (each) => (
        <span class="name">
          {each.name}
          <small>{described(each)}</small>
        </span>
      ),
    },
    { title: "State", cell: (each) => <State watchpoint={each} run={run} view={view} /> },
    counted("Selected", (each) => whole(each.selected)),
    counted("Hits", (each) => count(each, each.hits, false)),
    counted("Unchecked", (each) => count(each, each.unchecked, true)),
    {
      title: "",
      cell: (each) => (
        <>
          <a class="button quiet" href={address.with({ ...CLOSED, edit: each.name })} onClick={() => scrollTo(0, 0)}>
            Change
          </a>
          <button type="button" class="quiet" onClick={() => remove(each)}>
            Remove
          </button>
        </>
      ),
    },
  ];

  const [watched, edit] = [address.text("watch"), address.text("edit")];
  const select = { scope: watched || undefined, side: address.text("side") === "input" ? "input" : undefined };
  const failure =
    outcome.error ?? (run.progress.recheck_error && `The check has stopped. ${run.progress.recheck_error}`);
  const editing = !!edit || watched !== undefined;
  return (
    <div class="stack">
      <div class="heading">
        <h1>Watchpoints</h1>
        <div class="actions">
          <button type="button" onClick={() => change(addRecommended(run.run))}>
            Add the recommended set
          </button>
          <button
            type="button"
            disabled={!all.length && !run.progress.recheck_error}
            title="Check what is still unchecked, such as files that had gone"
            onClick={() =>
              change(recheck(run.run).then(() => "Asked for a check of whatever lacks a result. All hits stay."))
            }
          >
            Recheck
          </button>
          <a class="button primary" href={address.with({ ...CLOSED, watch: "" })}>
            Add a watchpoint
          </a>
        </div>
      </div>
      {view.attempt !== undefined && (
        <p class="muted">The counts and hits are those of attempt {view.attempt}. A change applies to the whole run.</p>
      )}
      {failure && (
        <p class="card answer fault message" role="alert">
          {failure}
        </p>
      )}
      {outcome.notice && !editing && (
        <p class="muted message" role="status">
          {outcome.notice}
        </p>
      )}
      {editing && listed.data && (
        <WatchpointForm
          key={JSON.stringify([edit, select])}
          run={run.run}
          saved={all}
          edit={edit}
          select={select}
          done={(notice) => {
            saved(notice);
            address.set({ ...CLOSED, ...UNFILTERED });
          }}
          cancel={address.with(CLOSED)}
        />
      )}
      <section class="card" aria-label="Watchpoints">
        <Loaded from={listed}>
          {({ items }) =>
            items.length ? (
              <Table rows={items} columns={columns} marked={(each) => each.name === address.text("watchpoint")} />
            ) : (
              <Empty title="This run has no watchpoints">
                <p>A watchpoint says what is wrong for your model. It is checked on every step, past and to come.</p>
              </Empty>
            )
          }
        </Loaded>
      </section>
      {all.length > 0 && <HitsCard {...props} names={all.map((each) => each.name)} />}
    </div>
  );
}

function State({ watchpoint: { state, selected }, run, view }: { watchpoint: Watchpoint; run: Run; view: View }) {
  if (state === "incomplete") {
    return (
      <a href={pageLink(view)} title="A file was missing, or a check failed. The overview says which">
        <Badge kind={state} />
      </a>
    );
  }
  if (state === "checked") {
    return <span class="progress">{selected ? "Checked" : `Selects nothing${run.finished ? "" : " so far"}`}</span>;
  }
  if (run.progress.recheck_error) return <span class="progress">Stopped</span>;
  return (
    <span class="progress">
      <span class="pulse" />
      {capital(state)}
    </span>
  );
}

async function addRecommended(run: string): Promise<string> {
  const { names, changed } = await setWatchpoints(run, { recommended: true }, { replace: "false" });
  if (changed.length === names.length) return "Added the recommended set.";
  return changed.length
    ? `Added the ${changed.length} that the run lacked. Its others stay as they were.`
    : "The run has the whole recommended set already. Nothing was changed.";
}

function described({ definition }: Watchpoint): string {
  const { condition, name: _name, severity: _severity, optional: _optional, select, ...parameters } = definition;
  const given = Object.entries({ ...parameters, ...(select as object) }).map(([key, value]) => {
    const list = !Array.isArray(value) ? undefined : ["ranks", "steps"].includes(key) ? "spans" : "names";
    return `${key} ${textOf({ list }, value)}`;
  });
  return [condition, ...given].join(" · ");
}
