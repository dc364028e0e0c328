// The types of dom.js. Only the type checker reads this file.

/** An element as it should be. */
interface View {
  tag: string;
  key: string | number | undefined;
  // biome-ignore lint/suspicious/noExplicitAny: `h` has checked them against the element.
  properties: Record<string, any>;
  children: Child;
}

/** What an element can hold. Numbers and booleans are left out, for `list.length && child`. */
type Child = View | Node | string | number | boolean | null | undefined | Child[];

/** The element that "tag.class.class" makes. */
type ElementOf<Description> = Description extends `${infer Tag}.${string}`
  ? ElementOf<Tag>
  : Description extends keyof HTMLElementTagNameMap
    ? HTMLElementTagNameMap[Description]
    : SVGElement;

type Handlers<Own> = {
  [Name in keyof HTMLElementEventMap as `on${Name}`]?: (
    event: HTMLElementEventMap[Name] & { currentTarget: Own },
  ) => unknown;
};

/** An element's own properties, its handlers, and attributes with a hyphen. */
type Properties<Own> = (Own extends SVGElement
  ? Record<string, unknown>
  : { [Name in Exclude<keyof Own, "style" | `on${string}`>]?: Own[Name] | null }) &
  Handlers<Own> & {
    key?: string | number;
    class?: string | false | null;
    /** By the names that CSS has for them. */
    style?: Record<string, string | number | null>;
    /** Gets the element each time that it is drawn, before a new one is in the page. */
    ref?: (element: Own) => unknown;
    [attribute: `${string}-${string}`]: string | number | boolean | null | undefined;
  };

/** One screen. It is made on the first visit, and stays. `detail` is what follows its name in the address. */
interface PageScreen {
  view(detail: string): Child;
  /** What to show in the bar at the foot of the window. */
  bar?(detail: string): Child;
  /** Called while the screen shows: on arrival, and whenever the model or its photos have changed. */
  load?(detail: string): unknown;
}
