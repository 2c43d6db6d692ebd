(() => {
  const form = document.getElementById("annotations");
  const message = document.getElementById("saved");
  const fields = [...form.querySelectorAll("textarea")];
  const cardOf = (field) => field.closest("[data-number]");
  // A card's identity outlasts updates, so its draft shows on any page of the model or its descendants.
  const keyOf = (field) => `latentjax ${cardOf(field).dataset.identity} ${field.name}`;
  let atRisk = false;

  // As `latentjax annotate` does with two files: both texts are kept.
  function merged(field, ...texts) {
    const between = field.name === "note" ? "\n" : " / ";
    return [...new Set(texts.flatMap((text) => text.trim().split(between)))].filter(Boolean).join(between);
  }

  function show(field, text) {
    if (field.value !== text) field.value = text;
    // A hidden copy of the text gives the field its height, on screen and in print.
    field.parentNode.dataset.text = text;
  }

  function keep(field, saved = false) {
    const draft = { base: field.defaultValue, text: field.value, saved };
    try {
      if (draft.text === draft.base) localStorage.removeItem(keyOf(field));
      else localStorage.setItem(keyOf(field), JSON.stringify(draft));
    } catch {
      atRisk = !saved;
    }
  }

  function restore(field) {
    let draft;
    try {
      draft = JSON.parse(localStorage.getItem(keyOf(field)));
    } catch {
      return false;
    }
    // What was saved for an earlier model has since been attached to this one, or overruled.
    if (!draft || (draft.saved && draft.base !== field.defaultValue)) return false;
    show(field, draft.base === field.defaultValue ? draft.text : merged(field, field.defaultValue, draft.text));
    return field.value !== field.defaultValue;
  }

  function take(saved) {
    const cards = [...form.querySelectorAll("[data-number]")];
    if (!saved?.annotations || !cards.some((card) => card.dataset.identity === saved.prototypes)) return false;
    for (const field of fields) {
      const given = saved.annotations[cardOf(field).dataset.number]?.[field.name];
      const text = given === null ? "" : String(given ?? "").trim();
      if ((!text && given !== null) || text === field.defaultValue) continue;
      show(field, field.value === field.defaultValue ? text : merged(field, field.value, text));
      keep(field);
    }
    return true;
  }

  if (fields.filter(restore).length) message.textContent = "Your draft from this browser is on the cards.";
  window.addEventListener("storage", ({ key }) => {
    for (const field of fields) if (keyOf(field) === key && !restore(field)) show(field, field.defaultValue);
  });

  for (const field of fields) {
    field.addEventListener("input", () => {
      show(field, field.value);
      keep(field);
      message.textContent = atRisk ? "This browser keeps no draft. Save before you close the page." : "A draft is kept in this browser. Save it to send it on.";
      cardOf(field).querySelector(".reminder").hidden = false;
    });
  }

  document.getElementById("load").addEventListener("change", async ({ target }) => {
    const outcomes = [];
    for (const file of target.files) {
      const saved = await file.text().then(JSON.parse).catch(() => null);
      outcomes.push(take(saved) ? `${file.name} is merged into the cards.` : `${file.name} holds no notes on these prototypes.`);
    }
    message.textContent = outcomes.join(" ");
    target.value = "";
  });

  form.addEventListener("reset", (event) => {
    event.preventDefault();
    if (!confirm("Discard what was typed or loaded in this browser? Saved files stay as they are.")) return;
    for (const field of fields) {
      show(field, field.defaultValue);
      keep(field, true);
    }
    message.textContent = "The cards show the model's own notes.";
  });

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const annotations = {};
    for (const field of fields) {
      // A field that was always empty keeps whatever the model holds. One that was emptied here is erased, as null.
      (annotations[cardOf(field).dataset.number] ??= {})[field.name] = field.defaultValue && !field.value.trim() ? null : field.value;
      keep(field, true);
    }
    const text = JSON.stringify({ prototypes: form.dataset.prototypes, annotations }, null, 2);
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
    link.download = "annotations.json";
    link.click();
    for (const reminder of form.querySelectorAll(".reminder")) reminder.hidden = true;
    message.textContent = "Look for annotations.json among your downloads, and send it to whoever keeps the model.";
  });

  window.addEventListener("beforeunload", (event) => {
    if (atRisk) event.preventDefault();
  });
})();
