use serde_json::{Value, json};

use crate::{
    Settings,
    checkpoint::{Source, SourceOptions},
    engine::choice::Chooser,
    protocol::{Dialect, Error, ErrorKind, Request, Routing},
};

/// The three published names and one more, all for the tiny checkpoint.
fn bundle() -> Source {
    let extra = r#"{"multilingual": "tiny", "typed-decisions": "tiny", "mine": "tiny"}"#.parse().unwrap();
    Source::open("tiny", SourceOptions { extra, ..SourceOptions::default() }).unwrap()
}

fn choose(source: Source, settings: &Settings, fields: &Value) -> Result<Routing, Error> {
    let mut body = json!({"state": "Please send the invoice to me.", "questions": {"q": {"type": "noul"}}});
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let Request { state, questions, options } =
        Request::parse(body.to_string().as_bytes(), settings.dialect)?;
    let chooser = Chooser::new(source, settings)?;
    Ok(chooser.choose(&chooser.by_request(&questions, &options)?, &state))
}

fn workflow() -> Value {
    let ids = ["urgency", "action", "category", "churn_risk", "needs_human"];
    ids.into_iter().map(|id| (id, json!({"type": "noul"}))).collect()
}

#[test]
fn model_beats_task_beats_workflow_beats_hints_beats_detection() {
    let cases = [
        (json!({"model": " ML ", "task": "typed"}), "multilingual", "explicit model='multilingual'"),
        (json!({"model": "mine"}), "mine", "explicit model='mine'"),
        (
            json!({"model": "typesafe/Jev-1.13", "task": "EN", "questions": workflow()}),
            "english",
            "explicit task='EN'",
        ),
        (
            json!({"model": "auto", "questions": workflow(), "lang": "de"}),
            "typed-decisions",
            "'customer_service'",
        ),
        (
            json!({"model": "convaiinnovations/laya", "lang": "de", "lang_guess": "en"}),
            "multilingual",
            "lang='de'",
        ),
        (json!({"lang": "und", "lang_guess": "en_GB", "state": "Привет всем"}), "english", "as English text"),
        (json!({"model": "", "state": {"a": ["Привет всем"]}}), "multilingual", ""),
        (json!({}), "english", ""),
    ];
    for dialect in [Dialect::Jev, Dialect::Laya] {
        for (fields, model, reason) in &cases {
            let routing =
                choose(bundle(), &Settings { dialect, auto_task: true, ..Settings::default() }, fields)
                    .unwrap();
            assert!(routing.model == *model && routing.reason.contains(reason), "{fields}: {routing:?}");
        }
    }
}

#[test]
fn a_workflow_is_named_but_not_followed_unless_asked() {
    let routing = choose(bundle(), &Settings::default(), &json!({"questions": workflow()})).unwrap();
    assert_eq!((routing.model.as_str(), routing.workflow), ("english", Some("customer_service")));
}

#[test]
fn text_of_no_language_goes_to_the_default_of_the_dialect_or_the_one_set() {
    let cases = [
        (Dialect::Jev, None, "english"),
        (Dialect::Laya, None, "multilingual"),
        (Dialect::Jev, Some("typed"), "typed-decisions"),
    ];
    for (dialect, default_model, model) in cases {
        let settings =
            Settings { dialect, default_model: default_model.map(String::from), ..Settings::default() };
        assert_eq!(choose(bundle(), &settings, &json!({"state": "12 34"})).unwrap().model, model);
    }
}

#[test]
fn an_unknown_name_is_refused_but_upstream_refuses_only_paths() {
    let upstream = Settings { dialect: Dialect::Laya, ..Settings::default() };
    for (model, is_path) in [("multilingal", false), ("../weights", true), ("someone/else", true)] {
        let error = choose(bundle(), &Settings::default(), &json!({"model": model})).unwrap_err();
        assert!(
            error.kind == ErrorKind::UnknownModel && error.message.contains("multilingual, typed-decisions")
        );
        assert_eq!(choose(bundle(), &upstream, &json!({"model": model})).is_err(), is_path);
    }
    let misspelt = Settings { preload: Some(vec!["englsh".into()]), ..Settings::default() };
    assert!(choose(bundle(), &misspelt, &json!({})).unwrap_err().to_string().starts_with("LAYA_MODELS: "));
}

#[test]
fn a_single_checkpoint_answers_every_automatic_request() {
    let fields = json!({"state": "Привет всем", "lang": "ru", "questions": workflow()});
    let routing = choose(Source::tiny(), &Settings { auto_task: true, ..Settings::default() }, &fields);
    assert_eq!(routing.unwrap().model, "english");
}

#[test]
fn everything_that_automatic_choice_can_reach_is_counted() {
    let chooser = |settings| Chooser::new(bundle(), &settings).unwrap();
    assert_eq!(chooser(Settings::default()).preload, ["english", "multilingual"]);
    assert_eq!(chooser(Settings::default()).reachable(), 2);
    assert_eq!(chooser(Settings { auto_task: true, ..Settings::default() }).reachable(), 3);
}
