/** The light and the dark theme. The system's is used until the user chooses. */

import { useEffect, useState } from "preact/hooks";
import { saved } from "./api";

const THEME_KEY = "rankscope.theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;

function apply(theme: string): void {
  root.dataset.theme = theme || (systemIsDark.matches ? "dark" : "light");
  dispatchEvent(new Event("themechange"));
}

export function startTheme(): void {
  apply(saved.get(THEME_KEY));
  systemIsDark.addEventListener("change", () => apply(saved.get(THEME_KEY)));
}

export function toggleTheme(): void {
  const theme = root.dataset.theme === "dark" ? "light" : "dark";
  saved.set(THEME_KEY, theme);
  apply(theme);
}

/** A canvas does not follow the style sheet, so it is drawn again when this changes. */
export function useTheme(): string | undefined {
  const [theme, setTheme] = useState(root.dataset.theme);
  useEffect(() => {
    const update = () => setTheme(root.dataset.theme);
    addEventListener("themechange", update);
    return () => removeEventListener("themechange", update);
  }, []);
  return theme;
}

export type Palette = (variable: string) => string;

/** The style sheet's variables as they are now. */
export function readPalette(): Palette {
  const style = getComputedStyle(root);
  const known = new Map<string, string>();
  return (variable) => {
    const value = known.get(variable) ?? style.getPropertyValue(`--${variable}`).trim();
    known.set(variable, value);
    return value;
  };
}

/** A colour between two that are written `#rrggbb` or `#rgb`. */
export function blend(from: string, to: string, fraction: number): string {
  const channel = (hex: string, i: number) =>
    Number.parseInt(
      hex.length < 7 ? hex.charAt(1 + i).repeat(2) : hex.slice(1 + 2 * i, 3 + 2 * i),
      16,
    );
  const mixed = [0, 1, 2].map((i) =>
    Math.round(channel(from, i) + (channel(to, i) - channel(from, i)) * fraction),
  );
  return `rgb(${mixed.join(" ")})`;
}
