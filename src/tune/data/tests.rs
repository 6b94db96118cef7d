use serde_json::json;

use super::*;

fn given(questions: Value) -> Given {
    Given { questions: serde_json::from_value(questions).unwrap(), primary: None }
}

fn size() -> Given {
    given(json!({"size": {"type": "choice", "criteria": ["small", "large"]}}))
}

fn targets(text: &str, given: &Given) -> Vec<Vec<f64>> {
    Dataset::parse(text, given).unwrap().labels().map(|(_, label)| label.target.clone()).collect()
}

#[test]
fn every_way_of_saving_the_rows_reads_alike() {
    let files = [
        ("text,label\n\"a, b\nc\",small\nd,large\n", [2, 4]),
        ("Label;State;Note\r\nSMALL;\"a, b\r\nc\";x\r\n;;\r\n\r\n Large ;d;\r\n", [2, 6]),
        ("sep=,\nMy labels\n\ntext,size,\n\"a, b\nc\",small,\nd,large", [5, 7]),
        ("text\tlabel\r\"a, b\rc\"\tsmall\rd\tlarge\r", [2, 4]),
        (
            "{\"state\": \"a, b\\nc\", \"label\": \"small\"}\r\n\r\n{\"Text\": \"d\", \"size\": \"large\"}",
            [1, 3],
        ),
        (
            "[\n{\"text\": \"a, b\\nc\",\n\"label\": \"small\"},\n{\"text\": \"d\", \"expected\": {\"size\": \"large\"}}]",
            [2, 4],
        ),
    ];
    for (text, lines) in files {
        let example = |line, state: &str, target: [f64; 2]| Example {
            line,
            state: state.into(),
            labels: vec![Label { question: 0, target: target.into() }],
        };
        let wanted = [example(lines[0], "a, b\nc", [1.0, 0.0]), example(lines[1], "d", [0.0, 1.0])];
        assert_eq!(Dataset::parse(text, &size()).unwrap().examples, wanted, "{text}");
    }
}

#[test]
fn labels_of_each_type_become_weights() {
    let plan = given(json!({"plan": {"type": "noul"}}));
    assert_eq!(targets("text,label\na,TRUE\nb,no\nc,1.0", &plan), [[0.0, 1.0], [1.0, 0.0], [0.0, 1.0]]);
    let risk = given(json!({"risk": {"type": "score", "criteria": ["low", "some", "high"]}}));
    assert_eq!(targets("text,label\na,1.25\nb,High", &risk), [[0.0, 0.75, 0.25], [0.0, 0.0, 1.0]]);
    let stars = given(json!({"stars": {"type": "score", "criteria": ["1", "2", "3"]}}));
    assert_eq!(targets("text,label\na,1", &stars), [[1.0, 0.0, 0.0]]);
    assert_eq!(targets(r#"{"text": "a", "expected": {"stars": 1}}"#, &stars), [[0.0, 1.0, 0.0]]);
}

#[test]
fn upstream_rows_bring_their_own_questions() {
    let questions = json!({"a": {"type": "noul"}, "b": {"type": "choice", "criteria": ["x", "y"]}});
    let gold = json!({"a": {"probabilities": {"true": 0.75}}, "b": {"probabilities": {"y": 3, "x": 1}}});
    let first = json!({"state": {"k": 1}, "questions": questions, "gold": gold});
    let second = json!({"state": "s", "questions": questions, "expected": {"a": false}});
    let text = format!("{first}\n{second}");
    assert_eq!(targets(&text, &Given::default()), [[0.25, 0.75], [0.25, 0.75], [1.0, 0.0]]);
    assert_eq!(Dataset::parse(&text, &Given::default()).unwrap().questions.len(), 2);
}

#[test]
fn a_bad_row_is_named_by_its_line() {
    let good = r#"{"text": "a", "label": "small"}"#;
    let cases = [
        (
            "text,label\n\"a\nb\",small\n\nc,huge".into(),
            "line 5: size: unknown label \"huge\"; the labels are small, large",
        ),
        ("text,label\na,small\nb,".into(), "line 3: it has no label"),
        ("text,label\n,small".into(), "line 2: it has no `state`"),
        ("text,label\na,b,small".into(), "line 2: it has more cells"),
        ("text,label\n\"a,small\nb,large".into(), "line 2: a quote opens"),
        ("label,text\nsmall,\"a\nlarge,b\n".into(), "line 2: a quote opens"),
        ("text,state,label\na,b,small".into(), "line 2: it has both `text` and `state`"),
        ("prompt,class\na,small".into(), "it is neither JSON Lines nor CSV"),
        ("text,label\n".into(), "it has no rows"),
        (format!("{good}\n{{\"text\": \"a\"\n{good}"), "line 2: it is not JSON"),
        (format!("{good}\n7"), "line 2: it must be an object"),
        (r#"{"text": "a", "expected": {"sise": "small"}}"#.into(), "line 1: it labels \"sise\""),
        (
            r#"{"text": "a", "gold": {"size": {"probabilities": {"small": 0}}}}"#.into(),
            "line 1: size: its prob",
        ),
    ];
    for (text, wanted) in cases {
        let error = Dataset::parse(&text, &size()).unwrap_err().to_string();
        assert!(error.starts_with(wanted), "{text}: {error}");
    }
}

#[test]
fn a_lone_label_needs_to_know_its_question() {
    let mut two = given(json!({"a": {"type": "noul"}, "b": {"type": "noul"}}));
    let error = Dataset::parse("text,label\nx,yes", &two).unwrap_err().to_string();
    assert!(error.contains("--question"), "{error}");
    two.primary = Some("b".into());
    assert_eq!(Dataset::parse("text,label\nx,yes", &two).unwrap().questions[0].id, "b");
    assert_eq!(targets("text,a,b\nx,yes,\ny,no,yes", &two), [[0.0, 1.0], [1.0, 0.0], [0.0, 1.0]]);
}
