// The only way that content gets into the page. Strings become text nodes, so a name is never read as markup.

export type Child = Node | string | false | null | undefined;

export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Record<string, string> = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.filter((child): child is Node | string => Boolean(child)));
  return made;
}

/** An element of index.html. */
export function find<T extends HTMLElement = HTMLElement>(selector: string): T {
  const found = document.querySelector<T>(selector);
  if (!found) throw new Error(`the page has no ${selector}`);
  return found;
}

export function badge(text: string, tone: "good" | "bad" | "warn" | "plain"): HTMLElement {
  return element("span", { class: `badge ${tone}` }, text);
}

/** A list of terms and values, without those that have no value. */
export function facts(entries: [string, Child][]): HTMLElement {
  const known = entries.filter(([, value]) => value);
  const pair = ([term, value]: [string, Child]): HTMLElement =>
    element("div", {}, element("dt", {}, term), element("dd", {}, value));
  return element("dl", { class: "facts" }, ...known.map(pair));
}

export function checkbox(name: string, value: string, text: string, checked: boolean, disabled = false): HTMLElement {
  const box = Object.assign(element("input", { type: "checkbox", name, value }), { checked, disabled });
  return element("label", { class: "choice" }, box, text);
}

export function ticked(form: HTMLFormElement, name: string): string[] {
  return [...form.querySelectorAll<HTMLInputElement>(`[name=${name}]:checked`)].map(({ value }) => value);
}

export function onSubmit(form: HTMLFormElement, act: () => void): void {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
}
