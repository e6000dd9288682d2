/** Requests to the public HTTP API, and the token that they carry. */

const TOKEN_KEY = "rankscope.token";

export type Params = Record<string, string | number | boolean | undefined>;

export class ApiError extends Error {
  constructor(
    message: string,
    /** The HTTP status, or 0 if nothing answered. */
    readonly status: number,
    readonly remedy = "",
  ) {
    super(message);
  }
}

/** The browser's storage, which a privacy setting can forbid. */
export const saved = {
  get(key: string): string {
    try {
      return localStorage.getItem(key) ?? "";
    } catch {
      return "";
    }
  },
  set(key: string, value: string): void {
    try {
      localStorage.setItem(key, value);
    } catch {
      // It then lasts until the page is closed.
    }
  },
};

let token = saved.get(TOKEN_KEY);

export const hasToken = () => token !== "";

export function setToken(value: string): void {
  token = /^[!-~]+$/.test(value) ? value : "";
  saved.set(TOKEN_KEY, token);
}

/** Moves a token out of the address bar and the history. */
export function adoptToken(): void {
  const given = new URLSearchParams(location.search).get("token");
  if (given === null) return;
  setToken(given);
  history.replaceState(null, "", location.pathname + location.hash);
}

export function toQuery(params: Params): string {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(params))
    if (value !== undefined && value !== "" && value !== false) query.set(name, String(value));
  return query.toString().replaceAll("%2C", ",");
}

export interface Request {
  path: string;
  params: Params;
  post?: boolean;
}

async function send({ path, params, post }: Request, signal?: AbortSignal): Promise<Response> {
  const given = Object.entries(params).filter(([, value]) => value !== "");
  let response: Response;
  try {
    // A relative address also works behind a proxy that adds a prefix.
    response = await fetch(post ? `v1/${path}` : `v1/${path}?${toQuery(params)}`, {
      method: post ? "POST" : "GET",
      body: post ? JSON.stringify(Object.fromEntries(given)) : null,
      headers: { Authorization: `Bearer ${token}` },
      signal: signal ?? null,
    });
  } catch {
    throw new ApiError("The coordinator does not answer", 0);
  }
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  if (typeof body.error !== "string")
    throw new ApiError(`The coordinator does not answer (HTTP ${response.status})`, 0);
  throw new ApiError(body.error, response.status, body.remedy);
}

export type Reviver = (key: string, value: unknown, context?: { source?: string }) => unknown;

export async function ask<T>(request: Request, signal?: AbortSignal, reviver?: Reviver) {
  const response = await send(request, signal);
  const text = await response.text().catch(() => {
    throw new ApiError("The coordinator's answer broke off", 0);
  });
  return JSON.parse(text, reviver) as T;
}

/** Saves an answer as a file. A plain link would need the token in its address. */
export async function download(request: Request, name: string): Promise<void> {
  const bytes = await (await send(request)).arrayBuffer();
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  link.download = name.replace(/[^\w.-]+/g, "_");
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
