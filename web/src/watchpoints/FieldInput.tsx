import { worded } from "../text/words";
import type { Field } from "./conditions";
import { itemsOf } from "./lists";

interface Props {
  field: Field;
  text: string;
  set: (text: string) => void;
}

export function FieldInput(props: Props) {
  const { field, text, set } = props;
  const { name, type, list, choices, fallback, required, help } = field;
  if (list && choices) return <Checkboxes {...props} />;
  const shared = {
    id: `field-${name}`,
    value: text,
    onInput: (event: Event) => set((event.target as HTMLInputElement).value),
  };
  const items = list && list !== "spans" && /[,"]/.test(text) ? itemsOf(text, list) : [];
  return (
    <div class={name === "scope" ? "field long" : "field"}>
      <label for={shared.id}>{type === "number" || name.includes("_") ? <code>{name}</code> : worded(name)}</label>
      {choices ? (
        <select {...shared}>
          {!required && <option value="">{fallback ? `${fallback} (default)` : "Not set"}</option>}
          {choices.map((each) => (
            <option key={each}>{each}</option>
          ))}
        </select>
      ) : (
        <input {...shared} placeholder={fallback} spellcheck={false} autocomplete="off" />
      )}
      {items.length > 0 && (
        <ul class="items" aria-label="Read as">
          {items.map((item, at) => (
            <li key={at}>{item}</li>
          ))}
        </ul>
      )}
      {help && <small>{help}</small>}
    </div>
  );
}

function Checkboxes({ field: { name, choices = [], help }, text, set }: Props) {
  const chosen = itemsOf(text, "names");
  const toggle = (choice: string) =>
    set(choices.filter((each) => chosen.includes(each) !== (each === choice)).join(", "));
  return (
    <fieldset class={choices.length > 2 ? "field long" : "field"}>
      <legend>{worded(name)}</legend>
      <div class="choices">
        {choices.map((each) => (
          <label key={each}>
            <input type="checkbox" checked={chosen.includes(each)} onChange={() => toggle(each)} />
            {each}
          </label>
        ))}
      </div>
      {help && <small>{help}</small>}
    </fieldset>
  );
}
