import type { ComponentChildren } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { Revision } from "../api/answers";
import { Icon } from "../ui/Icon";
import { SignOut } from "./SignOut";
import { toggleTheme, useTheme } from "./theme";

interface Props {
  title: string;
  bar?: ComponentChildren;
  tools?: ComponentChildren;
  connected?: boolean;
  /** Whether the page takes the whole window, and scrolls nothing. */
  full?: boolean;
  signedOut?: boolean;
  children: ComponentChildren;
}

export function Frame({ title, bar, tools, connected = true, full, signedOut, children }: Props) {
  const other = useTheme() === "dark" ? "light" : "dark";
  const main = useRef<HTMLElement>(null);
  useEffect(() => {
    document.title = `${title} · Dumpline`;
    scrollTo(0, 0);
  }, [title]);
  useEffect(() => {
    const pressed = (event: KeyboardEvent) => {
      const search = document.querySelector<HTMLElement>("input[type=search]");
      if (event.key !== "/" || !search || (event.target as Element).matches("input, select, textarea")) return;
      event.preventDefault();
      search.focus();
    };
    addEventListener("keydown", pressed);
    return () => removeEventListener("keydown", pressed);
  }, []);

  return (
    <div class={full ? "frame full" : "frame"}>
      <button type="button" class="skip" onClick={() => main.current?.focus()}>
        Skip to the content
      </button>
      <header class="bar">
        <a class="brand" href="#/runs" title="All runs">
          <img src="./icon.svg" alt="" width="24" height="24" />
          Dumpline
        </a>
        {bar}
        <span class="spacer" />
        {!connected && (
          <span class="badge warning" role="status">
            Reconnecting
          </span>
        )}
        {tools}
        {!signedOut && (
          <Revision.Provider value="">
            <SignOut />
          </Revision.Provider>
        )}
        <button type="button" class="quiet" aria-label={`Use the ${other} theme`} onClick={toggleTheme}>
          <Icon name={other} />
        </button>
      </header>
      <main ref={main} tabIndex={-1}>
        {children}
      </main>
    </div>
  );
}
