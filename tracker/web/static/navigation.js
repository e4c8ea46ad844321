// This module keeps a reader's place in the list, and copies commands.

const LIST = "list";

// The link "Jobs" on other pages leads back to the list, and to the row, that this tab last showed.
const listing = document.getElementById("listing");
const remember = (id) => sessionStorage.setItem(LIST, `/${location.search}#${id}`);
listing?.addEventListener("click", ({ target }) => remember(target.closest("[data-row]")?.id ?? "jobs"));

addEventListener("pageshow", () => {
  if (listing) remember("jobs");
  document.getElementById("to-list")?.setAttribute("href", sessionStorage.getItem(LIST) ?? "/#jobs");
  // After Back, a browser would show what was typed for the next page beside this page's list.
  for (const form of document.forms) form.reset();
});

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("button.copy")) return;
  const command = target.previousElementSibling;
  getSelection().selectAllChildren(command);
  // Browsers offer no clipboard to a page on plain HTTP, unless it is on localhost.
  await navigator.clipboard?.writeText(command.textContent);
  target.textContent = navigator.clipboard ? "Copied" : "Selected";
});
