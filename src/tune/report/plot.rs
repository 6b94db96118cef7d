//! Inline SVG plots of one share against another. The page's style sheet colours them.

use html_escape::encode_text;

/// A plot whose axes both run from 0 to 100%.
pub struct Plot(String);

/// Where a point lies in the 360 by 300 view.
fn place((x, y): (f64, f64)) -> (f64, f64) {
    (55.0 + 285.0 * x, 255.0 - 240.0 * y)
}

impl Plot {
    pub fn new(x_name: &'static str, y_name: &'static str) -> Self {
        let mut plot = Self(format!(
            r#"<text x="197" y="292">{x_name}</text><text transform="translate(12 135) rotate(-90)">{y_name}</text>"#
        ));
        for tick in (0..=100).step_by(25) {
            let share = f64::from(tick) / 100.0;
            plot.line("grid", [(share, 0.0), (share, 1.0)]);
            plot.line("grid", [(0.0, share), (1.0, share)]);
            let (x, y) = place((share, share));
            plot.0 +=
                &format!(r#"<text x="{x}" y="272">{tick}%</text><text x="35" y="{y}" dy="4">{tick}%</text>"#);
        }
        plot
    }

    pub fn line(&mut self, class: &'static str, points: impl IntoIterator<Item = (f64, f64)>) {
        let points: String = points.into_iter().map(place).map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
        self.0 += &format!(r#"<polyline class="{class}" points="{points}"/>"#);
    }

    pub fn dot(&mut self, point: (f64, f64), radius: f64, tip: &str) {
        let ((x, y), tip) = (place(point), encode_text(tip));
        self.0 +=
            &format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="{radius:.1}"><title>{tip}</title></circle>"#);
    }

    pub fn figure(self, caption: &str) -> String {
        let (shapes, caption) = (self.0, encode_text(caption));
        format!(
            r#"<figure><svg viewBox="0 0 360 300">{shapes}</svg><figcaption>{caption}</figcaption></figure>"#
        )
    }
}
