import { useEffect, useState } from "preact/hooks";
import { useAnswer } from "../api/answers";
import type { Entry } from "../api/types";
import type { Address, View } from "../shell/address";
import { whole } from "../text/numbers";
import { Search } from "../ui/controls";
import { Name } from "../ui/Name";
import { Empty, Loaded } from "../ui/States";

const LISTED = 30;

interface Props {
  moment: View & { rank?: number; step?: number; stage?: string };
  address: Address;
  hasOneGraph: boolean;
}

export function SearchBox({ moment, address, hasOneGraph }: Props) {
  const [text, setText] = useState("");
  const [entered, setEntered] = useState(false);
  // Each search has a new field, so that what was typed last cannot arrive after its result has been opened.
  const [searches, setSearches] = useState(0);
  const answer = useAnswer("runs/{run}/search", text.trim() ? { ...moment, text: text.trim(), limit: LISTED } : null);
  const linkOf = ({ graph, name, step }: Entry) =>
    address.with({
      node: hasOneGraph ? name : `${graph}/${name}`,
      step: step === null || step === moment.step ? address.text("step") : step,
      scope: null,
      offset: null,
      graph: null,
    });
  const chosen = () => {
    setText("");
    setSearches(searches + 1);
    document.querySelector<HTMLElement>(".viewport")?.focus();
  };
  // Enter waits for the answer to what is in the field.
  useEffect(() => {
    if (!entered || answer.stale) return;
    setEntered(false);
    const first = answer.data?.items[0];
    if (!first) return;
    location.assign(linkOf(first));
    chosen();
  }, [entered, answer.stale]);
  const enter = (typed: string) => {
    setText(typed);
    setEntered(true);
  };
  const pressed = (event: KeyboardEvent & { currentTarget: HTMLElement }) => {
    const stops = [...event.currentTarget.querySelectorAll<HTMLElement>("input, a")];
    const at = stops.indexOf(event.target as HTMLElement);
    if (event.key !== "Enter") setEntered(false);
    if (event.key === "Escape") setText("");
    else if (event.key === "Enter" && at === 0) enter((event.target as HTMLInputElement).value);
    else if (event.key === "ArrowDown" || event.key === "ArrowUp")
      stops[at + (event.key === "ArrowUp" ? -1 : 1)]?.focus();
    else return;
    event.preventDefault();
  };
  return (
    <search class="finder" onKeyDown={pressed} onClick={(event) => (event.target as Element).closest("a") && chosen()}>
      <Search key={searches} label="Find a node" value={text} set={setText} />
      {text.trim() && (
        <div class="found">
          <Loaded from={answer}>
            {({ items, total }) =>
              items.length ? (
                <ul>
                  {items.map((found) => {
                    const { graph, name, step } = found;
                    // Only a name that several graphs share needs its graph.
                    const node = items.some((each) => each.name === name && each.graph !== graph)
                      ? `${graph}/${name}`
                      : name;
                    return (
                      <li key={`${graph} ${name}`}>
                        <Name name={node} href={linkOf(found)} />
                        {step !== null && step !== moment.step && <small class="muted">At step {step}</small>}
                      </li>
                    );
                  })}
                  {(total ?? 0) > items.length && (
                    <li class="muted">
                      The first {items.length} of {whole(total)}
                    </li>
                  )}
                </ul>
              ) : (
                <Empty title="No node has that in its name" />
              )
            }
          </Loaded>
        </div>
      )}
    </search>
  );
}
