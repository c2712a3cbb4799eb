"""The text that `--dry-run` prints."""

from __future__ import annotations

from robodata.episode import rate_number
from robodata.errors import count, tally, warnings_in
from robodata.plan.build import Plan
from robodata.plan.estimate import Estimate
from robodata.readers.tasks import listed_task

_EPISODES_SHOWN = 20


def describe_plan(plan: Plan) -> str:
    schema = plan.writer.schema
    episodes = [(plan.sources[at], ref) for unit in plan.units for at, ref in unit.episodes]
    frames = count(sum(ref.length for _, ref in episodes), "frame")
    about = "" if all(ref.exact for _, ref in episodes) else "about "
    lines = [f"source   {s.name} ({s.format}, {count(len(s.episodes), 'episode')})" for s in plan.sources]
    lines.append(f"output   {plan.job.output} ({plan.job.to})")
    rate = f" at {rate_number(schema.fps)} fps" if schema.fps else ""
    lines.append(
        f"writes   {count(len(episodes), 'episode')}, {about}{frames}{rate}, robot {schema.robot or 'unknown'}"
    )
    lines.append(f"work     {count(len(plan.units), 'unit')}")
    estimate = Estimate.of(plan)
    lines.append(f"takes    {estimate}")
    lines += ["", "features"]
    width = max(map(len, schema.entries), default=0)
    lines += [f"  {key:<{width}}  {entry}" for key, entry in schema.entries.items()]
    lines += ["", "episodes"]
    for source, ref in episodes[:_EPISODES_SHOWN]:
        length = f"{'' if ref.exact else '~'}{ref.length}"
        task = listed_task(source, ref)
        lines.append(f"  {source.number_of(ref):>5}  {length:>6} frames  {source.where(ref)}  {task}".rstrip())
    if len(episodes) > _EPISODES_SHOWN:
        lines.append(f"  ... and {len(episodes) - _EPISODES_SHOWN:,} more")
    warnings = warnings_in(plan.report.notices)
    notes = [notice for notice in plan.report.notices if notice not in warnings]
    notes += filter(None, [estimate.advice])
    warnings += (f"skipped {problem}" for problem in tally(plan.report.skipped))
    for title, notices in (("notes", notes), ("warnings", warnings)):
        lines += ["", title, *(f"  {notice}" for notice in notices)] if notices else []
    return "\n".join(lines)
