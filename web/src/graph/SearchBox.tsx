import { useState } from "preact/hooks";
import { useAnswer } from "../api/answers";
import type { Address, View } from "../shell/address";
import { whole } from "../text/numbers";
import { Search } from "../ui/controls";
import { Name } from "../ui/Name";
import { Empty, Loaded } from "../ui/States";

const LISTED = 30;

interface Props {
  moment: View & { rank?: number; stage?: string };
  address: Address;
}

export function SearchBox({ moment: { run, attempt, rank, stage }, address }: Props) {
  const [text, setText] = useState("");
  const answer = useAnswer(
    "runs/{run}/search",
    text.trim() ? { run, attempt, rank, stage, text: text.trim(), limit: LISTED } : null,
  );
  const chosen = () => {
    setText("");
    document.querySelector<HTMLElement>(".viewport")?.focus();
  };
  const pressed = (event: KeyboardEvent & { currentTarget: HTMLElement }) => {
    const stops = [...event.currentTarget.querySelectorAll<HTMLElement>("input, a")];
    const at = stops.indexOf(event.target as HTMLElement);
    if (event.key === "Escape") setText("");
    else if (event.key === "Enter" && at === 0) stops[1]?.click();
    else if (event.key === "ArrowDown" || event.key === "ArrowUp")
      stops[at + (event.key === "ArrowUp" ? -1 : 1)]?.focus();
    else return;
    event.preventDefault();
  };
  return (
    <search class="finder" onKeyDown={pressed} onClick={(event) => (event.target as Element).closest("a") && chosen()}>
      <Search label="Find a node" value={text} set={setText} />
      {text.trim() && (
        <div class="found">
          <Loaded from={answer}>
            {({ items, total }) =>
              items.length ? (
                <ul>
                  {items.map(({ graph, name }) => {
                    // Only a name that several graphs share needs its graph.
                    const node = items.some((each) => each.name === name && each.graph !== graph)
                      ? `${graph}/${name}`
                      : name;
                    return (
                      <li key={`${graph} ${name}`}>
                        <Name name={node} href={address.with({ node, scope: null, offset: null, graph: null })} />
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
