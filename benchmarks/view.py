"""How soon `robodata view` plays the first of 10,000 episodes, and the next, while it looks for suspects.

It needs Chromium and playwright. The browser is open already when the command starts, as a user's is.
"""

import statistics
import sys
import time

from harness import HERE, ROBODATA, arguments, footage, measure, ratio, workspace, write_h2r

sys.path.append(str(HERE.parent / "tests"))
from support.viewing import chromium, serving

SEED_EPISODES = 10

# Resolves with the seconds from `act` until the page has drawn an episode's second frame, which shows that it plays.
UNTIL_PLAYING = """(act) => new Promise((resolve) => {
  const started = performance.now(), position = document.querySelector("#position");
  if (act.key) document.body.dispatchEvent(new KeyboardEvent("keydown", { key: act.key, bubbles: true }));
  if (act.episode) location.hash = act.episode;
  const isOpen = () => !act.episode || document.querySelector("#title").textContent === `Episode ${act.episode}`;
  const check = () => (
    isOpen() && position.dataset.frame > 0 ? resolve((performance.now() - started) / 1000) : setTimeout(check, 2));
  check();
})"""


def write_dataset(folder, options):
    """Ten real takes, merged with themselves until there are enough."""
    raw = write_h2r(folder / "h2r", footage(options.footage, (320, 240)), SEED_EPISODES, options.length)
    dataset, episodes = folder / "seed", SEED_EPISODES
    measure([*ROBODATA, "convert", raw, "-o", dataset, "--crf", 50])
    while episodes < options.episodes:
        episodes *= 10
        measure([*ROBODATA, "merge", *[dataset] * 10, "-o", dataset := folder / str(episodes)])
    size = sum(path.stat().st_size for path in dataset.rglob("*.mp4"))
    print(f"{episodes:,} episodes x {options.length} frames x 2 cameras, 320x240, AV1: {size / 1e9:.2f} GB")
    return dataset, episodes


def session(browser, dataset, episodes):
    """Return the seconds until the first episode plays, each next one, and each that is picked from far away."""
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    started = time.perf_counter()
    with serving(dataset) as server:
        page.goto(server.address)
        page.evaluate(UNTIL_PLAYING, {})
        first = time.perf_counter() - started
        acts = [{"key": "ArrowDown"}] * 9 + [{"episode": episodes * share // 10} for share in (7, 2, 9, 4, 6)]
        seconds = []
        for act in acts:
            page.wait_for_timeout(1000)
            seconds.append(page.evaluate(UNTIL_PLAYING, act))
        print(f"  by then: {page.text_content('#scan')}")
        page.close()
    return first, seconds[:9], seconds[9:]


def main():
    parser = arguments(__doc__)
    parser.add_argument("--episodes", type=int, default=10_000, help="a power of ten")
    parser.add_argument("--length", type=int, default=60, help="frames an episode")
    options = parser.parse_args()
    with workspace() as folder, chromium() as browser:
        dataset, episodes = write_dataset(folder, options)
        first, following, far = min(session(browser, dataset, episodes) for _ in range(options.repeat))
    ratio("from the command until the first episode plays", first, at_most=3, unit=" s")
    ratio("until the next plays, median of 9", statistics.median(following), at_most=0.3, unit=" s")
    ratio("until the next plays, slowest of 9", max(following), at_most=0.3, unit=" s")
    ratio("until one far down the list plays, median of 5", statistics.median(far), unit=" s")


if __name__ == "__main__":
    main()
