import { useState } from "preact/hooks";
import { useWhole } from "../api/answers";
import { type Failure, removeWatchpoint, setWatchpoints } from "../api/client";
import type { Watchpoint } from "../api/types";
import type { PageProps } from "../shell/page";
import { whole } from "../text/numbers";
import { Badge } from "../ui/Badge";
import { Empty, Loaded } from "../ui/States";
import { type Column, Table } from "../ui/Table";
import { textOf } from "./conditions";
import { HitsCard } from "./HitsCard";
import { WatchpointForm } from "./WatchpointForm";
import "./watchpoints.css";

const CLOSED = { watch: null, side: null, edit: null };

export function WatchpointsPage(props: PageProps) {
  const { run, address } = props;
  const listed = useWhole("runs/{run}/watchpoints", { run: run.run }, (page) => page);
  const [error, setError] = useState("");
  const all = listed.data?.items ?? [];
  const change = (asked: Promise<unknown>) =>
    asked.then(
      () => setError(""),
      (failure: Failure) => setError(failure.message),
    );
  const remove = ({ name }: Watchpoint) => {
    if (!confirm(`Remove ${name} and its hits?`)) return;
    if (address.text("watchpoint") === name) address.set({ watchpoint: null, offset: null });
    change(removeWatchpoint(run.run, name));
  };
  const count = ({ name }: Watchpoint, number: number, unchecked: boolean) =>
    number ? <a href={address.with({ watchpoint: name, unchecked, offset: null })}>{whole(number)}</a> : 0;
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
    { title: "Selected", kind: "number", cell: (each) => whole(each.selected) },
    { title: "Hits", kind: "number", cell: (each) => count(each, each.hits, false) },
    { title: "Unchecked", kind: "number", cell: (each) => count(each, each.unchecked, true) },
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

  const [watched, edited] = [address.text("watch"), all.find((each) => each.name === address.text("edit"))];
  const fresh = {
    select: { scope: watched || undefined, side: address.text("side") === "input" ? "input" : undefined },
  };
  const failure = error || run.progress.recheck_error;
  return (
    <div class="stack">
      <div class="heading">
        <h1>Watchpoints</h1>
        <div class="actions">
          <button type="button" onClick={() => change(setWatchpoints(run.run, { recommended: true }))}>
            Add the recommended set
          </button>
          <button
            type="button"
            disabled={!all.length}
            title="Check what is still unchecked, such as files that had gone"
            onClick={() => change(setWatchpoints(run.run, { watchpoints: all.map((each) => each.definition) }))}
          >
            Recheck
          </button>
          <a class="button primary" href={address.with({ ...CLOSED, watch: "" })}>
            Add a watchpoint
          </a>
        </div>
      </div>
      {failure && (
        <p class="card answer fault message" role="alert">
          {failure}
        </p>
      )}
      {(edited || watched !== undefined) && (
        <WatchpointForm
          key={`${edited?.name} ${watched}`}
          run={run.run}
          start={edited?.definition ?? fresh}
          taken={all.map((each) => each.name)}
          done={() => address.set({ ...CLOSED, watchpoint: null, unchecked: null, offset: null })}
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

function described({ definition }: Watchpoint): string {
  const { condition, name: _name, severity: _severity, optional: _optional, select, ...parameters } = definition;
  const given = Object.entries({ ...parameters, ...(select as object) }).filter(([, value]) => textOf(value));
  return [condition, ...given.map(([key, value]) => `${key} ${textOf(value)}`)].join(" · ");
}
