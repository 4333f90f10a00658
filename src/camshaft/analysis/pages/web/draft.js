// The precisions being edited: what they are now, what they were, and whether the file holds them.

export class Draft {
  #versions;
  #saved;
  #revision;

  /** `isInFile` is false if the file holds more than `precisions`. */
  constructor(precisions, revision, isInFile) {
    this.#versions = [new Map(Object.entries(precisions))];
    this.#saved = isInFile ? this.precisions : null;
    this.#revision = revision;
  }

  get precisions() {
    return this.#versions.at(-1);
  }

  get canUndo() {
    return this.#versions.length > 1;
  }

  get isSaved() {
    return this.#saved !== null && areEqual(this.#saved, this.precisions);
  }

  /** With no `precision`, the names are left to the build. */
  set(names, precision) {
    const next = new Map(this.precisions);
    for (const name of names) precision ? next.set(name, precision) : next.delete(name);
    if (!areEqual(next, this.precisions)) this.#versions.push(next);
  }

  undo() {
    if (this.canUndo) this.#versions.pop();
  }

  /** Rejects with a message for the user. */
  async save() {
    const { precisions } = this;
    const body = JSON.stringify({ precisions: Object.fromEntries(precisions), revision: this.#revision });
    const response = await fetch(location.pathname, { method: "PUT", body }).catch(() => {
      throw new Error("`camshaft view` is no longer running.");
    });
    if (!response.ok) throw new Error(await response.text());
    this.#revision = (await response.json()).revision;
    this.#saved = precisions;
  }
}

function areEqual(a, b) {
  return a.size === b.size && [...a].every(([name, precision]) => b.get(name) === precision);
}
