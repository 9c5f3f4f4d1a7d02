/** The form's fields, from the server's JSON Schema of a watchpoint file. */
import { spelled } from "../text/words";

interface Property {
  type?: string;
  const?: string;
  enum?: string[];
  anyOf?: Property[];
  default?: unknown;
  description?: string;
  properties?: Record<string, Property>;
}

export interface Field {
  name: string;
  type: "number" | "boolean" | "text";
  choices?: string[];
  fallback: string;
  help?: string;
}

export interface Condition {
  id: string;
  help?: string;
  parameters: Field[];
}

export type Definition = Record<string, unknown>;

const COMMON = ["condition", "name", "severity", "select", "optional"];

export function formOf(schema: Record<string, unknown>): { conditions: Condition[]; selection: Field[] } {
  const models = schema.$defs as Record<string, Property>;
  const fieldsOf = (model?: Property) => Object.entries(model?.properties ?? {}).map(fieldOf);
  const conditions = Object.values(models).flatMap((model) => {
    const named = model.properties?.condition;
    const parameters = fieldsOf(model).filter((each) => !COMMON.includes(each.name));
    return (named?.enum ?? (named?.const ? [named.const] : [])).map((id) => ({
      id,
      help: model.description,
      parameters,
    }));
  });
  return {
    conditions: conditions.sort((one, other) => one.id.localeCompare(other.id)),
    selection: fieldsOf(models.Selection),
  };
}

function fieldOf([name, property]: [string, Property]): Field {
  const first = property.anyOf?.[0] ?? property;
  const type =
    first.type === "boolean" ? "boolean" : ["number", "integer"].includes(first.type ?? "") ? "number" : "text";
  const choices = type === "boolean" ? ["true", "false"] : first.enum;
  return { name, type, choices, fallback: textOf(property.default), help: property.description };
}

export const textOf = (value: unknown): string => [value ?? []].flat().map(spelled).join(", ");

/** A field that was left alone keeps its value, which may be a list. Text that is no number is the server's to refuse. */
export function valuesOf(fields: Field[], form: FormData, before: Definition): Definition {
  const entries = fields.flatMap(({ name, type }) => {
    const text = String(form.get(name) ?? "").trim();
    if (name in before && text === textOf(before[name])) return [[name, before[name]]];
    if (type === "boolean" && text) return [[name, text === "true"]];
    return text ? [[name, type === "number" && Number.isFinite(Number(text)) ? Number(text) : text]] : [];
  });
  return Object.fromEntries(entries);
}
