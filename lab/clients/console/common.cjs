const { chromium } = require("playwright-core");

const OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"];

/** Runs `steps` in a new browser, and fails on any script error, dialog or request to another host. */
exports.browse = async (steps) => {
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: OFFLINE });
  const faults = [];
  const open = async () => {
    const page = await browser.newPage({ viewport: { width: 1360, height: 860 } });
    page.setDefaultTimeout(Number(process.env.PATIENCE_MS ?? 120_000));
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
    page.on("console", (line) => line.text().includes("Content Security Policy") && faults.push(line.text()));
    await page.route(
      (url) => url.hostname !== "127.0.0.1",
      (route) => faults.push(`request: ${route.request().url()}`) && route.abort(),
    );
    return page;
  };
  try {
    await steps(open);
  } catch (error) {
    const page = browser.contexts().at(-1)?.pages()[0];
    faults.push(error.stack, page?.url(), await page?.innerText("body"));
  }
  await browser.close();
  console.log(faults.join("\n"));
  process.exit(faults.length === 0 ? 0 : 1);
};
