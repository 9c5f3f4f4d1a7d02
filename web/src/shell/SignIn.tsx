import { useState } from "preact/hooks";
import { type Failure, signIn } from "../api/client";
import { Frame } from "./Frame";

export function SignIn({ done }: { done: () => void }) {
  const [token, setToken] = useState("");
  const [error, setError] = useState("");
  const wrong = "That is not this server's token.";
  const submit = (event: Event) => {
    event.preventDefault();
    if (!/^[!-~]+$/.test(token.trim())) return setError(wrong);
    signIn(token.trim()).then(done, (failure: Failure) =>
      setError(failure.code === "unauthorized" ? wrong : failure.message),
    );
  };
  return (
    <Frame title="Sign in" signedOut>
      <form class="card sign-in" onSubmit={submit}>
        <h1>Sign in</h1>
        <p class="muted">
          This server needs the token that it was started with, in <code>DUMPLINE_TOKEN</code>.
        </p>
        <label class="field">
          Token
          <input
            type="password"
            required
            autocomplete="current-password"
            value={token}
            onInput={(event) => setToken(event.currentTarget.value)}
          />
        </label>
        {error && (
          <p class="bad" role="alert">
            {error}
          </p>
        )}
        <button type="submit" class="primary">
          Sign in
        </button>
      </form>
    </Frame>
  );
}
