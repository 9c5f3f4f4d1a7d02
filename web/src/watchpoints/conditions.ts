/** The form's fields, from the server's JSON Schema of a watchpoint file. */
import { spelled } from "../text/words";
import { itemsOf, type ListKind, listText } from "./lists";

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
  list?: ListKind;
  choices?: string[];
  fallback: string;
  required?: boolean;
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
  const kinds = flattened(property);
  const first = kinds[0] ?? property;
  const numeric = ["number", "integer"].includes(first.type ?? "");
  const isList = kinds.some((each) => each.type === "array");
  const list = !isList ? undefined : numeric ? "spans" : name === "regex" ? "regexes" : "names";
  const type = first.type === "boolean" ? "boolean" : numeric && !list ? "number" : "text";
  const choices = type === "boolean" ? ["true", "false"] : first.enum;
  const fallback = spelled(property.default ?? "");
  return { name, type, list, choices, fallback, help: property.description };
}

const flattened = (property: Property): Property[] => property.anyOf?.flatMap(flattened) ?? [property];

export function textOf({ list }: Pick<Field, "list">, value: unknown): string {
  return value === undefined ? "" : list ? listText([value].flat().map(String), list) : spelled(value);
}

/** A field that reads as it did keeps its value exactly. Text that is no number is the server's to refuse. */
export function valuesOf(fields: Field[], texts: Record<string, string>, before: Definition): Definition {
  const entries = fields.map((field) => {
    const [text, old] = [texts[field.name]?.trim(), before[field.name]];
    return [field.name, text === undefined || text === textOf(field, old) ? old : parsed(field, text)];
  });
  return Object.fromEntries(entries);
}

function parsed({ type, list }: Field, text: string): unknown {
  if (!text) return undefined;
  if (list) return itemsOf(text, list);
  if (type === "boolean") return text === "true";
  if (type === "number" && text === "null") return null;
  return type === "number" && Number.isFinite(Number(text)) ? Number(text) : text;
}
