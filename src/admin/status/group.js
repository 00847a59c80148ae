// The group.

// Members write their own entries, so no field can be counted on.
function marksOf(member) {
  const placement = (of) => JSON.stringify(Object.entries(of?.fingerprints ?? {}).sort());
  const self = membership.members.find((other) => other.name === membership.name);
  const marks = [];
  if (member.change !== membership.change) marks.push(member.change > membership.change ? ["muted", "ahead"] : ["warn", "behind"]);
  else marks.push(!self || placement(member) === placement(self) ? ["good", "agrees"] : ["warn", "routes differently"]);
  if (member.file_differs) marks.push(["warn", "file differs"]);
  if (member.problem) marks.push(["alarm", "placement refused"]);
  return marks;
}

function memberTable(group) {
  const members = membership.members.map((member) => ({ ...member, marks: marksOf(member) }));
  const isWell = (member) => member.marks.every(([tone]) => tone === "good");
  const roles = ({ name }) => [name === group.name && "this proxy", name === group.leader && "leader"].filter(Boolean);
  members.sort((a, b) => isWell(a) - isWell(b));
  return table([
    ["Member", "name", (m) => [m.name ?? NOTHING, " ", muted(joined(roles(m)))]],
    ["Version", "", (m) => m.version ?? NOTHING],
    ["Agreement", "", (m) => [...m.marks.map((mark) => badge(...mark)), muted(m.problem ?? "")]],
  ], members, (m) => m.name);
}

function drawGroup(group) {
  byId("group").hidden = !group;
  if (!group) return;
  const part = (selector) => byId("group").querySelector(selector);
  const about = [
    group.connected && (group.leader ? counted(group.member_count, "member") : "no leader"),
    PHASES[group.stage] ?? group.stage,
    group.change > 0 && `change ${group.change}`,
    group.proposal_waits && "a proposal waits its turn",
  ];
  show(part("h2"), `Group ${group.group}`);
  show(part(".about"), joined(about));
  show(part(".members"), group.connected && membership.members.length ? memberTable(group) : "");
}

// Not awaited, so that a slow etcd does not hold up the rest of the page.
async function followMembers({ group, time }) {
  const news = JSON.stringify(group);
  if (!group?.connected || membership.loading) return;
  if (news === membership.news && time < membership.due) return;
  membership.loading = true;
  const answer = await load("group").catch(() => ({ members: [] }));
  // Just after news, some members have not answered it yet.
  membership = { ...answer, news, due: time + (news === membership.news ? MEMBERS_SECONDS : 1) };
  drawGroup(readings.at(-1).group);
}
