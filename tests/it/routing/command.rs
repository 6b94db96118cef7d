//! `layad init`, `layad route`, and configuration files as people save them.

use super::*;

const ROUTE: [&str; 5] = ["route", "Rename the zebra variable", "--repo", "tiny", "--explain"];

/// Runs `layad route` where `name` holds `bytes`.
fn route_with(name: &str, bytes: &[u8]) -> Output {
    let mut command = layad();
    std::fs::write(command.home.path().join(name), bytes).unwrap();
    command.run(&[&ROUTE[..], &["--config", name]].concat(), "")
}

#[test]
fn the_starter_works_as_written_and_is_never_written_over() {
    let mut init = layad();
    assert_eq!(init.run(&["init"], "").code, Some(0));
    let (folder, file) = (init.home.path(), init.home.path().join("layad.toml"));
    let there = |args: &[&str], stdin: &str| {
        let mut command = layad();
        command.current_dir(folder);
        command.run(args, stdin)
    };
    let explained = there(&ROUTE, "").stdout;
    assert!(
        ["reason", "answer   effort = ", "rule     rules["].iter().all(|words| explained.contains(words)),
        "{explained}"
    );
    let piped = there(&["route", "--repo", "tiny"], "Rename the zebra variable\r\n").stdout;
    assert!(["small\n", "large\n"].contains(&&*piped) && explained.starts_with(&piped), "{piped}");
    let server = Server::start(&["--config", file.to_str().unwrap()], &[]);
    assert_eq!(status(&server)["routers"]["auto"]["mode"], "shadow");

    std::fs::write(&file, "# mine").unwrap();
    assert_eq!(
        (there(&["init"], "").code, std::fs::read_to_string(&file).unwrap()),
        (Some(1), "# mine".into())
    );
    assert!(layad().run(&ROUTE, "").stderr.contains("layad init"));
}

#[test]
fn explain_shows_the_rule_and_the_chain_and_nothing_is_recorded() {
    let mock = Mock::healthy();
    let setup = Setup::pair([&mock, &mock], ["", "api_key_env = 'NOT_NEEDED_TO_DECIDE'"]);
    let explained = setup.run(&["route", "hi", "--explain"]).stdout;
    assert!(explained.starts_with("small\n  reason   routed\n  answer   easy = 0."), "{explained}");
    assert!(
        explained.ends_with("\n  rule     rules[0]: easy at least 0\n  chain    small, large\n"),
        "{explained}"
    );
    assert_eq!(setup.run(&["route", "hi", "--router", "stay"]).stdout, "large\n");
    assert_eq!(setup.run(&["route", "hi", "--router", "stay", "--current-model", "small"]).stdout, "small\n");
    assert_eq!(setup.run(&["route", "hi", "--json"]).json()[0]["chain"], json!(["small", "large"]));
    assert!(setup.log().is_empty() && !setup.store().exists());
}

#[test]
fn a_file_gives_one_result_however_it_was_saved() {
    let toml = "[models]\n'büyük' = {}\n\n[routers.auto]\ndefault = 'büyük'\n\
                questions.q = { type = 'noul', instructions = '''Is it\neasy?''' }\n";
    let json = "{\n\"routing\": {\"confidenceThreshold\": 0, \"defaultCategory\": \"hard\",\n\"modelMapping\": {\"hard\": \"büyük\"}}\n}\n";
    for (name, text) in [("layad.toml", toml), ("CLASS-ROUTER.JSON", json)] {
        let clean = route_with(name, text.as_bytes());
        assert!(clean.code == Some(0) && clean.stdout.contains("answer"), "{clean:?}");
        let windows = format!("\u{feff}\r\n{}", text.replace('\n', "\r\n"));
        let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        for saved in [
            windows.clone().into_bytes(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
            text.trim().into(),
        ] {
            assert_eq!(route_with(name, &saved).stdout, clean.stdout, "{name}");
        }
        let latin1: Vec<u8> = text.chars().map(|letter| letter as u8).collect();
        assert!(route_with(name, &latin1).stderr.contains("save it as UTF-8"));
    }
}

#[test]
fn a_typo_is_named_with_its_key() {
    let setup = Setup::new("[models.small]\ncontxt = 9");
    for args in [&["serve", "--port", "0"][..], &["route", "hi"]] {
        let output = setup.run(args);
        let is_named = ["layad.toml: models.small.contxt: ", "`context`", "line 3"]
            .iter()
            .all(|words| output.stderr.contains(words));
        assert!(output.code == Some(1) && is_named, "{output:?}");
    }
    let output = Setup::new("models.m = {}\nrouters.auto = { default = 'm', checkpoint = 'englsh' }")
        .run(&["serve", "--port", "0"]);
    assert!(
        output.stderr.contains("routers.auto.checkpoint: ") && output.stderr.contains("english"),
        "{output:?}"
    );
    let output = route_with("class-router.json", br#"{"routing": {"confidenceTreshold": 0.9}}"#);
    assert!(output.code == Some(0) && output.stderr.contains("`routing.confidenceTreshold`"), "{output:?}");
}

#[test]
fn the_guides_configurations_work() {
    let blocks = include_str!("../../../docs/routing.md").split("```toml").skip(1);
    let blocks =
        blocks.map(|rest| rest.split_once("```").unwrap().0).filter(|block| block.contains("[routers"));
    let codes: Vec<_> = blocks.map(|block| route_with("layad.toml", block.as_bytes()).code).collect();
    assert_eq!(codes, [Some(0); 2]);
}
