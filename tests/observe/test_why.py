"""`heeded why`, also for skills that are only on disk."""

from support import Claude, codes, install_skill, one, skill_text


def test_one_record_for_each_kind_with_the_name(heeded):
    heeded.add(Claude().offer("ledger").use("ledger", exit_code=2).prompt().mcp("ledger", "post").reply())
    answers = heeded.json("why", "ledger")
    skill, server = one(answers, kind="skill"), one(answers, kind="mcp")
    assert (skill["broke"], codes(skill["findings"]), skill["description"]) == (
        1,
        ["script_failed"],
        "Handles ledger jobs.",
    )
    assert (server["runs"], server["broke"]) == (1, 0)


def test_the_next_step_is_a_command_that_works(heeded):
    heeded.add(Claude().use("pdf", exit_code=2))
    shown = heeded("why", "pdf").stdout
    run = shown.partition("heeded show ")[2].split()[0]
    assert heeded.json("show", run)["addon"] == "pdf"


def test_a_near_miss_gets_a_suggestion(heeded):
    heeded.add(Claude().use("payroll"))
    answer = heeded("why", "payrol", status=2)
    assert (answer.stdout, "payroll" in answer.stderr) == ("", True)
    assert "payroll" not in heeded("why", "zzz", status=2).stderr


def test_installed_and_never_offered(heeded, agent):
    for name in ("forgotten", "pdf"):
        install_skill(heeded.home / agent.skills, name)
    heeded.add(agent().offer("pdf").prompt().reply())
    answer = one(heeded.json("why", "forgotten"))
    assert (answer["offered"], codes(answer["findings"])) == (0, ["never_offered"])
    assert "forgotten" in one(answer["installed"], agent=agent.agent)["path"]
    assert one(heeded.json("why", "pdf"))["findings"] == []


def test_a_projects_skill_is_found_from_the_working_directory(heeded, agent):
    install_skill(heeded.project / agent.skills, "local")
    assert one(heeded.json("why", "local"))["description"] == "Handles local jobs."


def test_links_to_folders_are_followed_and_other_links_skipped(heeded, agent):
    target = install_skill(heeded.home / "dotfiles", "linked")
    (root := heeded.home / agent.skills).mkdir(parents=True)
    links = {"linked": target, "dangling": heeded.home / "gone", "a-file": target / "SKILL.md", "circle": root}
    for name, destination in links.items():
        (root / name).symlink_to(destination)
    assert len({skill["path"] for skill in one(heeded.json("why", "linked"))["installed"]}) == 1
    assert one(one(heeded.json("why", "dangling"))["findings"])["code"] == "dead_path"
    assert heeded("why", "dangling").stdout.startswith("dangling  skill")
    heeded("why", "a-file", status=2)


def test_an_unquoted_colon_is_recovered_with_a_warning(heeded, agent):
    text = "---\nname: polish\ndescription: Tidy a draft: spelling, links\n---\nSteps.\n"
    install_skill(heeded.home / agent.skills, "polish", text)
    answer = one(heeded.json("why", "polish"))
    assert answer["description"] == "Tidy a draft: spelling, links"
    assert "invalid_front_matter" in codes(answer["findings"])
    assert not answer["offered"]


def test_a_byte_order_mark_is_no_part_of_the_front_matter(heeded, agent):
    install_skill(heeded.home / agent.skills, "marked", "\ufeff" + skill_text("marked"))
    answer = one(heeded.json("why", "marked"))
    assert answer["description"] == "Handles marked jobs."
    assert "invalid_front_matter" not in codes(answer["findings"])


def test_it_answers_in_a_folder_whose_name_is_not_utf8(heeded):
    heeded.add(Claude().use("pdf"))
    heeded.project = heeded.project / "caf\udce9"
    heeded.project.mkdir()
    assert heeded.json("why", "pdf")[0]["runs"] == 1
