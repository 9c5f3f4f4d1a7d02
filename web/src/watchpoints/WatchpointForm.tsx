import { useState } from "preact/hooks";
import { useAnswer } from "../api/answers";
import { type Failure, setWatchpoints } from "../api/client";
import { worded } from "../text/words";
import { Card } from "../ui/Card";
import { Loaded } from "../ui/States";
import { type Definition, type Field, formOf, textOf, valuesOf } from "./conditions";

const PLACE_IN_BODY = /body:\d+: watchpoints\[0\](\.?)/g;
const MAIN_KEYS = ["scope", "role", "side"];

interface Props {
  run: string;
  /** With a name, the watchpoint that is changed. */
  start: Definition;
  taken: string[];
  done: () => void;
  cancel: string;
}

export function WatchpointForm(props: Props) {
  const schema = useAnswer("watchpoint-schema", {});
  return (
    <Card title={props.start.name ? `Change ${props.start.name}` : "Add a watchpoint"}>
      <Loaded from={schema}>{(found) => <Fields {...props} {...formOf(found)} />}</Loaded>
    </Card>
  );
}

function Fields({ run, start, taken, done, cancel, conditions, selection }: Props & ReturnType<typeof formOf>) {
  const [id, setId] = useState(String(start.condition ?? "tensor_too_large"));
  const [error, setError] = useState("");
  const { parameters = [], help } = conditions.find((each) => each.id === id) ?? {};
  const select = (start.select ?? {}) as Definition;
  const unused = [id, ...taken.map((_, at) => `${id}_${at + 2}`)].find((each) => !taken.includes(each));

  const submit = (event: SubmitEvent & { currentTarget: HTMLFormElement }) => {
    event.preventDefault();
    const form = new FormData(event.currentTarget);
    const name = String(start.name ?? (String(form.get("name")).trim() || unused));
    if (!start.name && taken.includes(name)) return setError(`There is a watchpoint named ${name} already.`);
    const watchpoint = {
      name,
      condition: id,
      severity: form.get("severity"),
      optional: start.optional,
      select: valuesOf(selection, form, select),
      ...valuesOf(parameters, form, start),
    };
    setWatchpoints(run, { watchpoints: [watchpoint] }).then(done, ({ message }: Failure) =>
      setError(message.replace(PLACE_IN_BODY, (_, dot) => (dot ? "" : "It"))),
    );
  };
  const inputs = (fields: Field[], values: Definition) =>
    fields.map((field) => <Input key={field.name} field={field} value={textOf(values[field.name])} />);
  const others = selection.filter((each) => !MAIN_KEYS.includes(each.name));
  return (
    <form class="stack" onSubmit={submit}>
      <div class="fields">
        <label class="field">
          Condition
          <select value={id} onChange={(event) => setId(event.currentTarget.value)}>
            {conditions.map((each) => (
              <option key={each.id}>{each.id}</option>
            ))}
          </select>
        </label>
        <Input
          field={{ name: "severity", type: "text", choices: ["fault", "warning", "note"], fallback: "" }}
          value={String(start.severity ?? "warning")}
          required
        />
        {!start.name && <Input field={{ name: "name", type: "text", fallback: unused ?? "" }} value="" />}
      </div>
      <p class="muted">{help}</p>
      {parameters.length > 0 && (
        <div class="fields" key={id}>
          {inputs(parameters, start)}
        </div>
      )}
      <h3>Which tensors</h3>
      <div class="fields">
        {inputs(
          selection.filter((each) => MAIN_KEYS.includes(each.name)),
          select,
        )}
      </div>
      <details open={others.some((each) => select[each.name] != null)}>
        <summary class="muted">By pattern, operator, rank or step</summary>
        <div class="fields">{inputs(others, select)}</div>
      </details>
      {error && (
        <p class="bad message" role="alert">
          {error}
        </p>
      )}
      <div class="actions">
        <button type="submit" class="primary">
          {start.name ? "Save and recheck" : "Add and check"}
        </button>
        <a class="button" href={cancel}>
          Cancel
        </a>
      </div>
    </form>
  );
}

function Input({ field, value, required }: { field: Field; value: string; required?: boolean }) {
  const { name, type, choices, fallback, help } = field;
  const [text, setText] = useState(value);
  const shared = {
    id: `field-${name}`,
    name,
    value: text,
    onInput: (event: Event) => setText((event.target as HTMLInputElement).value),
  };
  return (
    <div class={name === "scope" ? "field long" : "field"}>
      <label for={shared.id}>{type === "number" || name.includes("_") ? <code>{name}</code> : worded(name)}</label>
      {choices ? (
        <select {...shared}>
          {!required && <option value="">{fallback ? `${fallback} (default)` : "Not set"}</option>}
          {[...new Set([...choices, value].filter(Boolean))].map((each) => (
            <option key={each}>{each}</option>
          ))}
        </select>
      ) : (
        <input {...shared} placeholder={fallback} spellcheck={false} autocomplete="off" />
      )}
      {help && <small>{help}</small>}
    </div>
  );
}
