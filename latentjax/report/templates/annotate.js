const form = document.getElementById("annotations");
const message = document.getElementById("saved");

form.addEventListener("input", () => {
  form.classList.add("unsaved");
  message.textContent = "There are changes that are not saved.";
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const annotations = {};
  for (const card of form.querySelectorAll("[data-number]")) {
    // A field that was always empty keeps whatever the model holds. One that was emptied here is erased, as null.
    const typed = (field) => (field.defaultValue && !field.value.trim() ? null : field.value);
    const fields = [...card.querySelectorAll("textarea")].map((field) => [field.name, typed(field)]);
    annotations[card.dataset.number] = Object.fromEntries(fields);
  }
  const text = JSON.stringify({ prototypes: form.dataset.prototypes, annotations }, null, 2);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  link.download = "annotations.json";
  link.click();
  form.classList.remove("unsaved");
  message.textContent = "Look for annotations.json among your downloads, and send it to whoever keeps the model.";
});

window.addEventListener("beforeunload", (event) => {
  if (form.classList.contains("unsaved")) event.preventDefault();
});
