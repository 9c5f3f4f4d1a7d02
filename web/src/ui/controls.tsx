/** Labelled inputs for a toolbar. */
import { useEffect, useRef, useState } from "preact/hooks";
import { Icon } from "./Icon";

const PAUSE_MS = 250;

interface Control<T> {
  label: string;
  value: T;
  set: (value: T) => void;
}

/** One of a run's ranks or steps. A typed number moves to the next that there is. With `any`, it may be blank. */
export function Stepper(props: Control<number | undefined> & { among: readonly number[]; any?: string }) {
  const { label, value, set, among, any } = props;
  const [draft, setDraft] = useState<string>();
  const before = value === undefined ? undefined : among.findLast((each) => each < value);
  const after = among.find((each) => each > (value ?? -1));
  const typed = (text: string) => {
    setDraft(undefined);
    if (/^\d+$/.test(text)) set(among.find((each) => each >= Number(text)) ?? among.at(-1));
    else if (any && !text) set(undefined);
  };
  const pressed = (event: KeyboardEvent) => {
    const next = { ArrowUp: after, ArrowDown: before }[event.key];
    if (next !== undefined) set(next);
  };
  const noun = label.toLowerCase();
  return (
    <span class="control">
      <span aria-hidden="true">{label}</span>
      <span class="joined">
        <button
          type="button"
          aria-label={`Previous ${noun}`}
          disabled={before === undefined}
          onClick={() => set(before)}
        >
          <Icon name="left" />
        </button>
        <input
          aria-label={label}
          inputMode="numeric"
          placeholder={any}
          style={{ width: `${Math.max(3, String(among.at(-1)).length) + 3}ch` }}
          value={draft ?? value ?? ""}
          onInput={(event) => setDraft(event.currentTarget.value)}
          onChange={(event) => typed(event.currentTarget.value.trim())}
          onKeyDown={pressed}
        />
        <button type="button" aria-label={`Next ${noun}`} disabled={after === undefined} onClick={() => set(after)}>
          <Icon name="right" />
        </button>
      </span>
    </span>
  );
}

export function Choice<T extends string>(props: Control<T> & { among: readonly (readonly [T, string])[] }) {
  return (
    <span class="control">
      <span aria-hidden="true">{props.label}</span>
      <select
        aria-label={props.label}
        value={props.value}
        onChange={(event) => props.set(event.currentTarget.value as T)}
      >
        {props.among.map(([value, title]) => (
          <option key={value} value={value}>
            {title}
          </option>
        ))}
      </select>
    </span>
  );
}

export function Toggle({ label, value, set }: Control<boolean>) {
  return (
    <label class="control">
      <input type="checkbox" checked={value} onChange={(event) => set(event.currentTarget.checked)} />
      {label}
    </label>
  );
}

/** Text that takes effect on Enter, or on leaving it. */
export function Entry({ label, value, set, hint, size }: Control<string> & { hint?: string; size: number }) {
  const [draft, setDraft] = useState<string>();
  return (
    <label class="control">
      {label}
      <input
        class="mono"
        size={size}
        spellcheck={false}
        placeholder={hint}
        value={draft ?? value}
        onInput={(event) => setDraft(event.currentTarget.value)}
        onChange={(event) => {
          setDraft(undefined);
          set(event.currentTarget.value.trim());
        }}
      />
    </label>
  );
}

/** Text that takes effect in a pause of typing, or on Enter. */
export function Search({ label, value, set }: Control<string>) {
  const [draft, setDraft] = useState<string>();
  const timer = useRef<number | undefined>(undefined);
  useEffect(() => () => clearTimeout(timer.current), []);
  useEffect(() => setDraft((typed) => (typed === value ? undefined : typed)), [value]);
  const typed = (text: string) => {
    clearTimeout(timer.current);
    setDraft(text === value ? undefined : text);
    timer.current = setTimeout(() => set(text), PAUSE_MS);
  };
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={label}
      spellcheck={false}
      maxLength={1000}
      value={draft ?? value}
      onInput={(event) => typed(event.currentTarget.value)}
      onKeyDown={(event) => {
        if (event.key !== "Enter") return;
        clearTimeout(timer.current);
        set(event.currentTarget.value);
      }}
    />
  );
}
