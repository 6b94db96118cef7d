use serde_json::json;

use super::{Desk, effort, number, scripted, sheet, state, tier};
use crate::support::Server;

#[test]
fn a_checkpoint_and_a_server_of_it_get_the_report_that_its_replies_call_for() {
    let desk = Desk::new();
    let server = Server::start(&[], &[]);
    let is_right = |number: &usize| {
        let reply = server
            .post("/v1/systemone", &json!({"state": state(*number), "questions": {"effort": effort()}}));
        reply.json()["answers"]["effort"]["choice"] == tier(*number)
    };
    let report = desk.json("eval --repo tiny --data test.csv");
    assert_eq!(number(&report["overall"]["accuracy"]), (300..360).filter(is_right).count() as f64 / 60.0);
    assert_eq!(report["questions"][0]["answers"][59]["line"], 61);
    for path in ["", "/v1/", "/v1/systemone"] {
        assert_eq!(desk.json(&format!("eval --url {}{path} --data test.csv", server.url)), report);
    }
    let text = desk.run("eval --repo tiny --data test.csv --accuracy 90%").stdout;
    for part in ["Majority", "33.3%", "confusion", "against coverage", "threshold for 90.0% accuracy"] {
        assert!(text.contains(part), "{part}: {text}");
    }
}

#[test]
fn a_key_is_sent_only_when_its_variable_is_named() {
    let (desk, server) = (Desk::new(), Server::start(&[], &[("LAYA_API_KEY", "sesame")]));
    let command = format!("eval --url {} --data test.csv", server.url);
    assert!(desk.refusal(&command).contains("401"));
    assert_eq!(desk.json(&format!("{command} --key-env SERVER_KEY"))["overall"]["count"], 60);
    assert!(!desk.refusal(&format!("{command} --key-env sesame")).contains("sesame"));
}

#[test]
fn a_busy_server_is_asked_again_and_never_sees_a_label() {
    let desk = Desk::new();
    desk.write("one.csv", sheet(2..3, tier));
    let probabilities = json!({"hard": 0.7, "trivial": 0.1, "standard": 0.2});
    let reply = json!({"model": "jev-1", "answers": {"effort": {"probabilities": probabilities}}});
    let (url, requests) = scripted(vec![("429 Busy\r\nretry-after: 0", json!({})), ("200 OK", reply)]);
    let report = desk.json(&format!("eval --url {url} --data one.csv"));
    assert_eq!((&report["models"], &report["overall"]["accuracy"]), (&json!(["jev-1"]), &json!(1.0)));
    let sent = json!({"model": "jev-latest", "state": state(2), "questions": {"effort": effort()}});
    assert_eq!(requests.join().unwrap(), [sent.clone(), sent]);
}

#[test]
fn a_missing_answer_or_a_redirect_is_an_error_and_no_score() {
    let desk = Desk::new();
    desk.write("one.csv", sheet(0..1, tier));
    for (status, wanted) in
        [("200 OK", "no valid probabilities for effort"), ("307 Moved\r\nlocation: /other", "307")]
    {
        let (url, _) = scripted(vec![(status, json!({"answers": {}}))]);
        let log = desk.refusal(&format!("eval --url {url} --data one.csv"));
        assert!(log.contains("line 2") && log.contains(wanted), "{log}");
    }
}

#[test]
fn the_page_stands_alone_and_names_stay_text() {
    let desk = Desk::new();
    desk.write("odd.json", json!({"<script>": {"type": "choice", "criteria": ["<img>", "b&c"]}}).to_string());
    desk.write("odd.csv", sheet(0..20, |number| ["<img>", "b&c"][number % 2].into()));
    desk.json("eval --repo tiny --data odd.csv --questions odd.json --html report.html");
    let page = String::from_utf8(desk.read("report.html")).unwrap();
    assert_eq!(page.matches("<svg").count(), 2);
    assert!(page.contains("&lt;script&gt;") && page.contains("&lt;img&gt;") && page.contains("b&amp;c"));
    for absent in ["<script", "<img", "src=", "href=", "NaN", &state(0)] {
        assert!(!page.contains(absent), "{absent}");
    }
}

#[test]
fn a_sheet_saved_as_utf16_reads_alike_and_faults_name_their_file_and_line() {
    let desk = Desk::new();
    let saved = format!("\u{feff}{}", sheet(300..360, |number| tier(number).to_uppercase()));
    let saved = saved.replace(',', "\t").replace('\n', "\r\n");
    desk.write("saved.txt", Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes)));
    assert_eq!(desk.json("eval --repo tiny --data saved.txt"), desk.json("eval --repo tiny --data test.csv"));

    desk.write("bad.csv", sheet(0..5, |number| if number == 3 { "easy".into() } else { tier(number) }));
    let log = desk.refusal("eval --repo tiny --data bad.csv");
    assert!(log.contains("bad.csv: line 5: effort: unknown label \"easy\""), "{log}");
    assert!(desk.refusal("eval --repo tiny --data test.csv --html ./test.csv").contains("is an input"));
}

#[test]
fn a_routers_questions_are_asked_as_the_router_asks_them_and_one_with_no_labels_is_named() {
    let desk = Desk::new();
    let router = "[models.m]\n[routers.auto]\npreset = 'tiers'\nmodels = { trivial = 'm', standard = 'm', hard = 'm' }\n\
                  questions.risk = { type = 'noul', instructions = 'Risky?' }";
    desk.write("layad.toml", router);
    let row = |middle: &str| format!("{0}{1}{0},hard,yes\n", "fix it ".repeat(600), middle.repeat(9000));
    desk.write("long.csv", format!("text,effort,rsik\n{}{}", row("typo "), row("deadlock ")));
    let report = desk.json("eval --repo tiny --data long.csv --questions layad.toml");
    let answers = &report["questions"][0]["answers"];
    assert!(
        answers[0]["probabilities"].is_array() && answers[0]["probabilities"] == answers[1]["probabilities"]
    );
    for warning in ["2 states were too long", "no row has a label for risk"] {
        assert!(report["warnings"].to_string().contains(warning), "{report}");
    }
}
