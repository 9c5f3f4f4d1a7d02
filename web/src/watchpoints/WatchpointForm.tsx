import { useState } from "preact/hooks";
import { useAnswer } from "../api/answers";
import { Failure, setWatchpoints } from "../api/client";
import type { Watchpoint } from "../api/types";
import { Card } from "../ui/Card";
import { Empty, Loaded } from "../ui/States";
import { type Definition, type Field, formOf, textOf, valuesOf } from "./conditions";
import { useDraft } from "./draft";
import { FieldInput } from "./FieldInput";

const PLACE_IN_BODY = /body:\d+: watchpoints\[0\](\.?)/g;
const MAIN_KEYS = ["scope", "role", "side"];
const NEW = { condition: "tensor_too_large", severity: "warning" };

interface Props {
  run: string;
  /** The run's watchpoints, as they stand. */
  saved: Watchpoint[];
  /** The name of the one to change. Without it, the form adds one. */
  edit?: string;
  /** What a new one selects at first. */
  select: Definition;
  done: (notice: string) => void;
  cancel: string;
}

export function WatchpointForm(props: Props) {
  const schema = useAnswer("watchpoint-schema", {});
  return (
    <Card title={props.edit ? `Change ${props.edit}` : "Add a watchpoint"}>
      <Loaded from={schema}>{(found) => <Fields {...props} {...formOf(found)} />}</Loaded>
    </Card>
  );
}

function Fields({ run, saved, edit, select, done, cancel, conditions, selection }: Props & ReturnType<typeof formOf>) {
  const [draft, setDraft] = useDraft(JSON.stringify([run, edit ?? select]));
  const [error, setError] = useState("");
  const [saving, setSaving] = useState(false);
  const current = saved.find((each) => each.name === edit);
  const start: Definition | undefined = edit ? (current?.definition ?? draft.definition) : { ...NEW, select };
  if (!start) return <Empty title="The run has no watchpoint of this name" />;

  const startSelect = (start.select ?? {}) as Definition;
  const id = draft.texts.condition ?? String(start.condition);
  const { parameters = [], help } = conditions.find((each) => each.id === id) ?? {};
  const taken = saved.map((each) => each.name);
  const head: Field[] = [
    { name: "condition", type: "text", choices: conditions.map((each) => each.id), fallback: "", required: true },
    { name: "severity", type: "text", choices: ["fault", "warning", "note"], fallback: "", required: true },
  ];
  const named: Field = { name: "name", type: "text", fallback: unusedName(id, taken) };

  const save = async (): Promise<string> => {
    const watchpoint = {
      optional: start.optional,
      select: valuesOf(selection, draft.texts, startSelect),
      ...valuesOf([...head, ...parameters], draft.texts, start),
    };
    if (!edit) return `Added ${await add(run, watchpoint, draft.texts.name?.trim(), taken)}.`;
    const version = draft.version ?? current?.version;
    const file = { watchpoints: [{ ...watchpoint, name: edit }] };
    const { changed } = await setWatchpoints(run, file, version ? { version } : { replace: "false" });
    return changed.length ? `Saved ${edit}.` : `Nothing was changed in ${edit}.`;
  };
  const refused = ({ code, message }: Failure) => {
    if (!edit || code !== "conflict") return setError(message.replace(PLACE_IN_BODY, (_, dot) => (dot ? "" : "It")));
    setDraft({ texts: draft.texts, definition: start });
    setError(
      `Not saved: ${edit} was changed or removed elsewhere while you were editing. The list below shows how it stands. ` +
        "Save again to apply your changes all the same.",
    );
  };
  const submit = (event: SubmitEvent) => {
    event.preventDefault();
    if (saving) return;
    setSaving(true);
    save().then(
      (notice) => {
        setDraft(null);
        done(notice);
      },
      (failure: Failure) => {
        setSaving(false);
        refused(failure);
      },
    );
  };
  const inputs = (fields: Field[], values: Definition) =>
    fields.map((field) => (
      <FieldInput
        key={field.name}
        field={field}
        text={draft.texts[field.name] ?? textOf(field, values[field.name])}
        set={(text) =>
          setDraft({
            texts: { ...draft.texts, [field.name]: text },
            definition: start,
            version: draft.version ?? current?.version,
          })
        }
      />
    ));
  const main = selection.filter((each) => MAIN_KEYS.includes(each.name));
  const others = selection.filter((each) => !main.includes(each));
  return (
    <form class="stack" onSubmit={submit}>
      <div class="fields">{inputs(edit ? head : [...head, named], start)}</div>
      <p class="muted">{help}</p>
      {parameters.length > 0 && <div class="fields">{inputs(parameters, start)}</div>}
      <h3>Which tensors</h3>
      <p class="muted">
        To give several, put a comma and a space between them. Put double quotes around one that holds a comma.
      </p>
      <div class="fields">{inputs(main, startSelect)}</div>
      <details open={others.some(({ name }) => name in draft.texts || name in startSelect)}>
        <summary class="muted">By pattern, operator, rank or step</summary>
        <div class="fields">{inputs(others, startSelect)}</div>
      </details>
      {error && (
        <p class="bad message" role="alert">
          {error}
        </p>
      )}
      <div class="actions">
        <button type="submit" class="primary" disabled={saving}>
          {edit ? "Save and recheck" : "Add and check"}
        </button>
        <a class="button" href={cancel} onClick={() => setDraft(null)}>
          Cancel
        </a>
        {!!current?.hits && <span class="muted">A change replaces its hits with those of a new check.</span>}
      </div>
    </form>
  );
}

function unusedName(condition: string, taken: string[]): string {
  const names = [condition, ...taken.map((_, at) => `${condition}_${at + 2}`)];
  return names.find((each) => !taken.includes(each)) ?? condition;
}

/** Returns its name. With none given it takes the first that is free, which only the server knows for sure. */
async function add(run: string, watchpoint: Definition, given: string | undefined, taken: string[]): Promise<string> {
  const name = given || unusedName(String(watchpoint.condition), taken);
  try {
    await setWatchpoints(run, { watchpoints: [{ ...watchpoint, name }] }, { replace: "false" });
    return name;
  } catch (error) {
    if (given || !(error instanceof Failure) || error.code !== "conflict") throw error;
    return add(run, watchpoint, given, [...taken, name]);
  }
}
