/** Requests to the server, typed by its OpenAPI document. */
import { type Parameters, queryOf } from "../shell/address";
import type { paths } from "./schema";
import type { Accepted, ErrorCode } from "./types";

type Json<T> = { responses: { 200: { content: { "application/json": T } } } };
type Below<P> = P extends `/api/v1/${infer Rest}` ? Rest : never;
type Operation<R extends Route> = paths[`/api/v1/${R}`]["get"];

export type Route = Below<keyof paths>;
export type Answer<R extends Route> = Operation<R> extends Json<infer T> ? T : never;
export type Asked<R extends Route> = (R extends `runs/{run}${string}` ? { run: string } : unknown) &
  (Operation<R> extends { parameters: { query?: infer Q } } ? ([Q] extends [undefined] ? unknown : Q) : unknown);

export class Failure extends Error {
  constructor(
    readonly code: ErrorCode | "unreachable",
    message: string,
  ) {
    super(message);
  }
}

export const SIGNED_OUT = "dumpline-signed-out";

/** Relative to the page, so it keeps any path prefix. */
export function urlOf(route: Route, asked: object = {}): string {
  const { run, ...rest } = asked as Parameters;
  if (!route.includes("{run}")) return `api/v1/${route}${queryOf(asked as Parameters)}`;
  return `api/v1/${route.replace("{run}", () => encodeURIComponent(String(run)))}${queryOf(rest)}`;
}

export async function request<T>(url: string, init?: RequestInit): Promise<T> {
  const response = await fetch(url, init).catch(() => {
    throw new Failure("unreachable", "The server doesn't answer. Is dumpline serve still running?");
  });
  const body = await response.json().catch(() => null);
  if (response.ok && (body || response.status === 204)) return body;
  if (body?.error?.code === "unauthorized") dispatchEvent(new Event(SIGNED_OUT));
  if (body?.error?.message) throw new Failure(body.error.code, body.error.message);
  throw new Failure("unreachable", `The answer, with status ${response.status}, is not Dumpline's. Check the proxy.`);
}

export function signIn(token: string): Promise<unknown> {
  return request(urlOf("session"), { method: "POST", headers: { Authorization: `Bearer ${token}` } });
}

export async function signOut(): Promise<void> {
  await request(urlOf("session"), { method: "DELETE" });
  dispatchEvent(new Event(SIGNED_OUT));
}

/** The server refuses it as a conflict if the run's own watchpoint of that name is not as `expected`. */
export function setWatchpoints(
  run: string,
  file: object,
  expected: { replace: "false" } | { version: string },
): Promise<Accepted> {
  const init = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(file) };
  return request(urlOf("runs/{run}/watchpoints", { run, ...expected }), init);
}

export function recheck(run: string): Promise<unknown> {
  return request(urlOf("runs/{run}/watchpoints/recheck", { run }), { method: "POST" });
}

export function removeWatchpoint(run: string, name: string): Promise<unknown> {
  return request(urlOf("runs/{run}/watchpoints", { run, name }), { method: "DELETE" });
}
