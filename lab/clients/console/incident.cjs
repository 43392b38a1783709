// A whole incident in the browser. Arguments: a sign-in link, and a text with markup that names a queue.
// With SHOTS set to a folder, it leaves pictures of every page there.
const assert = require("node:assert/strict");
const { browse } = require("./common.cjs");

const [link, markup] = process.argv.slice(2);

browse(async (open) => {
  const page = await open();
  const click = (name, role = "link") =>
    page
      .getByRole(role, { name, exact: typeof name === "string" })
      .first()
      .click();
  const press = (name) => click(name, "button");
  const see = (text) => page.locator("main").getByText(text).filter({ visible: true }).first().waitFor();
  const state = (word) => page.locator("header").getByText(word, { exact: true }).waitFor();
  const menu = (name) => page.getByRole("navigation", { name: "Main" }).getByRole("link", { name }).click();
  const look = async (name) => {
    await page.waitForLoadState();
    assert.equal(await page.locator("main img:not([src*=icon]), main b").count(), 0, `markup on ${name}`);
    for (const [size, width, colorScheme] of [
      ["phone", 390, "dark"],
      ["desktop", 1360, "light"],
    ]) {
      await page.setViewportSize({ width, height: 860 });
      await page.emulateMedia({ colorScheme });
      assert.ok(
        (await page.evaluate(() => document.documentElement.scrollWidth)) <= width,
        `${name} overflows a ${size}`,
      );
      if (process.env.SHOTS) {
        await page.screenshot({ path: `${process.env.SHOTS}/${name}-${size}.png`, fullPage: true });
      }
    }
  };

  await page.goto(link);
  await look("sign-in");
  await page.locator("button:focus").waitFor();
  await page.keyboard.press("Enter");
  await see("redelivery-loop on shipments");
  await menu("History");
  await page.getByLabel("Mark a deploy").fill("Deployed shipments 2.4");
  await press("Mark");
  await see("Deployed shipments 2.4");
  await menu("Overview");
  await click("redelivery-loop on shipments");
  await see("nothing catches them");
  await page.locator(".verdict").waitFor();
  await see("Deployed shipments 2.4");
  await look("queue");
  await menu("Alerts");
  await page.locator("li", { hasText: "redelivery-loop on shipments" }).getByRole("button").click();
  await see("silenced");
  await look("alerts");
  await press("End");

  await menu("Findings");
  await click("shop");
  await see("first look at the queue destroys them");
  await look("findings");
  await click("dlq-delivery-limit");
  await look("rule");
  await menu("Queues");
  await click("shop");
  await look("queues");
  await click(markup);
  await press("Peek");
  await see(markup);
  await look("markup-peek");
  await click("Capture");
  await page.goto(`${page.url()}&follow=true`);
  await press("Capture");
  await see("1 letter captured");
  await look("job");
  await press("Pause");
  await click("Resume");
  await press("Resume");
  await state("running");
  await press("Cancel");
  await state("cancelled");

  await menu("Overview");
  await click("shop.dlq");
  await page.locator(".route .hazard", { hasText: "shop.dlq" }).waitFor();
  await press("Peek");
  await see("Lift the delivery limit");
  await press("Go ahead");
  await see("Read 20 of 5,000, and left them there");
  await look("peek");
  await click("Capture");
  await look("capture-plan");
  await press("Capture");
  await see("5,000 letters captured");
  await menu("Overview");
  await click("ActiveMQ.DLQ");
  await see("Journal files");
  await page.locator("svg.route").waitFor();
  await look("activemq-queue");
  await menu("Overview");
  await look("overview");

  await menu("Classes");
  await look("classes");
  await click(/without customer_id/);
  await page.getByLabel("Shown in the replay plan").fill("Customer ids are filled in");
  await press("Save");
  await look("class");
  await click("Edit");
  await page.getByLabel("A jq expression").fill('.customer_id = "unknown"');
  await press("Show the diff");
  await page.locator(".added", { hasText: '"customer_id": "unknown"' }).first().waitFor();
  await look("edit");
  await press("Edit 2,600 letters");
  await click("Replay");
  await see("Customer ids are filled in");
  await page.getByLabel("Watch each step for").fill("1s");
  await press("Plan again");
  await look("replay");
  await press("Replay 2,600 letters");
  await state("done");
  await see("2,600 letters replayed");
  await menu("Jobs");
  await look("jobs");

  await menu("Letters");
  await page.waitForLoadState();
  await page.keyboard.press("/");
  await page.keyboard.type("onerror\n");
  await page.waitForURL(/search=onerror/);
  await click("L1");
  await see(markup);
  await look("markup-letter");
  assert.ok(!(await page.content()).includes("hunter2"));
  await press("Unmask");
  await see("hunter2");
  await menu("Letters");
  await look("letters");
  await click("L2");
  await look("letter");
  await page.locator("pre.body").getByRole("link").first().click();
  await page.waitForURL(/search=/);
  await click("L2");

  await menu("History");
  for (const entry of ["unmask", "2,600 letters to orders", "2600 edited", "capture", "protect", "silence"]) {
    await see(entry);
  }
  await look("history");
  await menu("Tokens");
  await look("tokens");
  await press("Sign out");
  await page.getByLabel("Token").waitFor();
  await page.goto(link);
  await press("Sign in");
  await see("used or expired");
});
